"""The stages that each recipe trains, in order."""

from dataclasses import replace
from functools import partial

from torch import nn

from actspan.errors import ActspanError
from actspan.models.supervised.config import SupervisedConfig
from actspan.models.supervised.method import Supervised
from actspan.models.weak.config import PmilConfig, SmilConfig, TwoStageConfig
from actspan.models.weak.pmil import Pmil
from actspan.models.weak.pseudo_labels import clean
from actspan.models.weak.smil import Smil, TrainingProposer
from actspan.temporal.sample import Sample
from actspan.temporal.segments import Segments
from actspan.workflows.model_store import detector_of
from actspan.workflows.recipe import (
    PetalWeakRecipe,
    PmilRecipe,
    PmilStage,
    SmilRecipe,
    SmilStage,
    SupervisedRecipe,
    part_of,
)
from actspan.workflows.run_context import LAST, Model, RunContext

PROPOSALS, TEACHER = "proposals.parquet", "teacher.parquet"


def train_stages(run: RunContext) -> None:
    recipe = run.recipe
    if isinstance(recipe, SupervisedRecipe):
        run.stage(LAST, lambda: _supervised(run, recipe))
        return
    if isinstance(recipe, SmilRecipe):
        run.stage(LAST, lambda: _smil(run, LAST, recipe))
        return

    model = run.load(recipe.start_from) if recipe.start_from else None
    if not model and not recipe.proposals:
        model = run.stage("smil", lambda: _smil(run, "smil", recipe.smil))
    if run.job.last_stage == "smil":
        return
    if isinstance(recipe, PmilRecipe):
        run.stage(LAST, lambda: _pmil(run, LAST, recipe, model))
        return
    if not model or model[0].architecture.method == "smil":
        model = run.stage("pmil", lambda: _pmil(run, "pmil", recipe.pmil, model))
    if run.job.last_stage != "pmil":
        _students(run, recipe, model)


def without_segments(sample: Sample) -> Sample:
    return replace(sample, segments=None)


def _supervised(run: RunContext, recipe: SupervisedRecipe) -> Model:
    config = part_of(recipe, SupervisedConfig)
    card = run.card(config)
    return card, run.fit(LAST, card, Supervised(config, card.features, len(card.classes)), recipe.train)


def _smil(run: RunContext, name: str, stage: SmilStage) -> Model:
    config = part_of(stage, SmilConfig)
    card = run.card(config)
    method = Smil(config, card.features, len(card.classes))
    return card, run.fit(name, card, method, stage.train, supervise=without_segments)


def _pmil(run: RunContext, name: str, stage: PmilStage, first: Model | None) -> Model:
    if len(run.features.streams) == 1:
        run.say("There is one stream, so IRC is off and PCE follows that stream's own attention.")
    networks, smil_config, proposals = {}, None, run.outside_proposals or {}
    if first:
        first_card, networks["smil"] = first
        smil_config = part_of(first_card.architecture, SmilConfig)
        smil = Smil(smil_config, run.features, len(run.classes))
        proposer = run.predictor(TrainingProposer(smil, stage.augment.background_proposals), first[1])
        proposals = run.predicted(name, PROPOSALS, proposer, run.splits.train)
        proposals |= run.predictor(smil, first[1]).detect_rows(run.dataset, run.splits.validation)
    card = run.card(part_of(stage, TwoStageConfig, smil=smil_config))
    method = Pmil(part_of(stage, PmilConfig), card.features, len(card.classes), proposals)
    networks["pmil"] = run.fit(name, card, method, stage.train, supervise=without_segments)
    return card, nn.ModuleDict(networks)


def _students(run: RunContext, recipe: PetalWeakRecipe, teacher: Model) -> None:
    """Each refresh is a further stage, taught by P-MIL and by the last student's averaged weights."""
    config = part_of(
        recipe, SupervisedConfig, method="petal" if run.features.subject_stream else "actionformer"
    )
    card = run.card(config)
    method = Supervised(config, card.features, len(card.classes))
    names = [*(f"student-{number + 1}" for number in range(recipe.labels.refreshes)), LAST]

    def opinion(name: str, model: Model) -> dict[str, Segments]:
        def reveal(sample: Sample) -> Sample:
            return replace(sample, segments=None, labels=sample.labels if recipe.labels.own_classes else None)

        predictor = run.predictor(detector_of(model[0], run.outside_proposals), model[1], reveal)
        return run.predicted(name, TEACHER, predictor, run.splits.train)

    first_opinion = opinion(names[0], teacher)
    if not any(first_opinion.values()):
        raise ActspanError(
            "P-MIL found nothing in the training videos, so there is nothing to teach. Train it for longer."
        )

    def train(name: str, previous: Model | None) -> Model:
        opinions = [first_opinion, opinion(name, previous)] if previous else [first_opinion]

        def supervise(sample: Sample) -> Sample:
            found = [own.get(sample.video, Segments.of([], [])) for own in opinions]
            labels = clean(found, sample.labels or [], recipe.labels)
            return replace(sample, segments=labels.segments, uncertain=labels.uncertain)

        weights = previous[1].state_dict() if previous else None
        return card, run.fit(name, card, method, recipe.train, supervise=supervise, initial_weights=weights)

    student = None
    for name in names:
        student = run.stage(name, partial(train, name, student))

"""What the stages of a run share on each rank: the data, the loop, and the run's folder."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import nn

from actspan import storage
from actspan.console import note
from actspan.datasets.dataset import Dataset
from actspan.datasets.splits import split
from actspan.distributed.config import TrainConfig
from actspan.distributed.inference import Predictor, without_answers
from actspan.distributed.loop import Stage, fit
from actspan.distributed.ranks import Ranks
from actspan.documents import write_document
from actspan.errors import StoppedError
from actspan.evaluation.detection_files import write_detections
from actspan.evaluation.detections import ANY_ACTION, Detections
from actspan.evaluation.report import report_page
from actspan.evaluation.scores import VIDEO_LEVEL, Scores
from actspan.lease import Lease
from actspan.models.card import CARD, DEFAULT_THRESHOLD, Architecture, ModelCard
from actspan.models.method import Detector, Method
from actspan.models.supervised.config import SupervisedConfig
from actspan.temporal.sample import Sample
from actspan.temporal.segments import Segments
from actspan.workflows import model_store, run_folder
from actspan.workflows.inputs import read_proposals
from actspan.workflows.job import Job, supervision_of
from actspan.workflows.lineage import store_training_videos
from actspan.workflows.recipe import PetalWeakRecipe, PmilRecipe
from actspan.workflows.run_folder import RunMetrics
from actspan.workflows.run_scoring import MIN_MARGIN_POINTS, Benchmark, benchmarks_of
from actspan.workflows.sizing import decoding_alternatives

if TYPE_CHECKING:
    from actspan.tracking.runs import Tracker

LAST = ""  # the name of the last stage, whose files are at the top of the run's folder
# Earlier stages follow the last in how the work is done, unless they say otherwise.
SHARED_TRAIN_KEYS = ("precision", "zero_stage", "accumulation", "checkpoint_every", "cuda_graphs")

Model = tuple[ModelCard, nn.Module]
Review = Callable[[float, int, float], bool]  # from a share of the steps, the step and its score: go on?


class Lead(NamedTuple):
    """What rank 0 alone holds."""

    lease: Lease
    tracker: "Tracker | None"


class RunContext:
    def __init__(
        self, job: Job, dataset: Dataset, ranks: Ranks, lead: Lead | None, review: Review | None
    ) -> None:
        self.job, self.recipe = job, job.recipe
        self.dataset, self.ranks, self._lead, self._review = dataset, ranks, lead, review
        self.features, self.classes = dataset.manifest.features, dataset.manifest.classes
        self.splits = split(dataset, self.recipe.data, supervision_of(self.recipe))
        files = job.resolved.get("proposals")
        self.outside_proposals = read_proposals(files, self.classes) if files else None
        self._steps = self._chosen_step = 0

        self._validation, self._test = benchmarks_of(self.recipe, dataset, self.splits)
        if not self._validation:
            self.say("There is nothing to validate on, so the last weights are kept.")
        elif not self._validation.uses_segments:
            self.say("Validation uses no segments, so weights are chosen on video-level mAP.")

    def say(self, text: str) -> None:
        if self.ranks.leads:
            note(text)

    def card(self, architecture: Architecture) -> ModelCard:
        is_agnostic = isinstance(architecture, SupervisedConfig) and architecture.model.class_agnostic
        classes = [ANY_ACTION] if is_agnostic else self.classes
        return ModelCard(
            architecture=architecture,
            classes=classes,
            features=self.features,
            score_threshold=DEFAULT_THRESHOLD,
        )

    def fit(
        self, name: str, card: ModelCard, method: Method, config: TrainConfig, **options: Any
    ) -> nn.Module:
        """Runs the loop for one stage. `options` are further fields of `Stage`."""
        last, validation = self.recipe.train, self._validation
        inherited = {
            key: getattr(last, key)
            for key in SHARED_TRAIN_KEYS
            if f"{name}.train.{key}" not in self.job.requested
        }
        self._steps = min(config.total_steps(len(self.splits.train)), last.max_steps or np.iinfo(int).max)
        config = config.model_copy(update=inherited | {"max_steps": self._steps})

        def validate(benchmark: Benchmark, network: nn.Module) -> float:
            return benchmark.score(self.predictor(method, network), card.classes).average

        def on_step(record: dict[str, float]) -> None:
            if self._lead and self._lead.tracker:
                self._lead.tracker.log_step(name, record)

        def review(share: float, step: int, score: float) -> None:
            if not self.ranks.from_lead(lambda: self._review is None or self._review(share, step, score)):
                raise StoppedError("A search has stopped this trial.")

        stage = Stage(
            method,
            config,
            self.recipe.seed,
            self.dataset,
            self.splits.train,
            self._location(name),
            partial(validate, validation) if validation else None,
            validation.margin_points if validation else 0,
            before_write=self._writes,
            review_shares=self.job.review_shares if name == LAST else (),
            review=review,
            **options,
        )
        network, self._chosen_step = fit(stage, self.ranks, on_step)
        return network

    def stage(self, name: str, train: Callable[[], Model]) -> Model:
        """Trains and stores a stage's model, unless an earlier attempt has."""
        location = self._location(name, run_folder.MODEL)
        if name != LAST and self._agreed(storage.exists(storage.join(location, CARD))):
            self.say(f"Stage {name} has already finished.")
            return self.load(location)
        if name != LAST or isinstance(self.recipe, PmilRecipe | PetalWeakRecipe):
            self.say(f"Stage {name or self.recipe.method}:")
        card, network = train()
        if name == LAST:
            self._finish(card, network)
        elif self._writes():
            self._save(location, card, network)
        return card, network

    def predictor(
        self, detector: Detector, network: nn.Module, reveal: Callable[[Sample], Sample] = without_answers
    ) -> Predictor:
        """In `predict`'s default precision, unless the run is held to fp32."""
        return Predictor(
            detector, network, self.ranks, "fp32" if self.recipe.train.precision == "fp32" else "auto", reveal
        )

    def load(self, location: str) -> Model:
        card, network = model_store.load_model(location)
        return card, network.to(self.ranks.device)

    def predicted(self, name: str, file: str, predictor: Predictor, rows: np.ndarray) -> dict[str, Segments]:
        """Detections for a stage to learn from. They are stored, so that a resumed run has the same."""
        location = self._location(name, file)
        if not self._agreed(storage.exists(location)):
            found = predictor.detect_rows(self.dataset, rows, "Predicting")
            if self._writes():
                write_detections(Detections(self.classes, found), location)
            return found
        return read_proposals([location], self.classes)

    def _finish(self, card: ModelCard, network: nn.Module) -> None:
        reveal = model_store.revealed_to(card)

        def scored(benchmark: Benchmark, card: ModelCard, title: str | None = None) -> Scores:
            detector = model_store.detector_of(card, self.outside_proposals)
            return benchmark.score(self.predictor(detector, network, reveal), card.classes, title)

        validation = None
        if self._validation:
            card, validation = self._best_decoding(card, self._validation, scored)
            card.score_threshold = validation.best_f1_threshold
        if self._writes():
            self._save(self._location(LAST, run_folder.MODEL), card, network)
        test = scored(self._test, card, title="Testing") if self._test else None
        for line in test.notes if test else []:
            self.say(line)
        metrics = RunMetrics(
            steps=self._steps,
            chosen_step=self._chosen_step,
            validation=validation.to_dict() if validation else None,
            test=test.to_dict() if test else None,
        )
        if self._writes():
            if timed := [own for own in (test, validation) if own and own.protocol != VIDEO_LEVEL]:
                page = report_page(timed[0], storage.name_of(self.job.out))
                storage.write(self._location(LAST, run_folder.REPORT), page)
            write_document(self._location(LAST, run_folder.METRICS), metrics)

    def _best_decoding(
        self, card: ModelCard, validation: Benchmark, scored: Callable[[Benchmark, ModelCard], Scores]
    ) -> tuple[ModelCard, Scores]:
        best_card, best, chosen = card, scored(validation, card), None
        for keys in decoding_alternatives(self.recipe, self.job.requested, card, validation.uses_segments):
            other_card = model_store.with_decoding(card, keys)
            other = scored(validation, other_card)
            if other.average > best.average + MIN_MARGIN_POINTS:
                best_card, best, chosen = other_card, other, keys
        if chosen:
            self.say("Chosen on validation data: " + " ".join(f"{k}={value}" for k, value in chosen.items()))
        return best_card, best

    def _save(self, location: str, card: ModelCard, network: nn.Module) -> None:
        store_training_videos(location, self.job, self.dataset)
        model_store.save_model(location, card, network)

    def _writes(self) -> bool:
        """Whether this is the rank that writes. It raises if another job has taken the folder over."""
        if self._lead:
            self._lead.lease.require_held()
        return self._lead is not None

    def _agreed(self, holds: bool) -> bool:
        """Every rank looks before any writes, and all take the same branch."""
        return all(self.ranks.gather(holds))

    def _location(self, *names: str) -> str:
        return storage.join(self.job.out, *filter(None, names))

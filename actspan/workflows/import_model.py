"""`actspan import-model`."""

from collections.abc import Mapping

from actspan import storage
from actspan.console import note
from actspan.datasets.readers import read_annotations
from actspan.errors import ActspanError
from actspan.evaluation.detections import ANY_ACTION
from actspan.models.card import DEFAULT_THRESHOLD, ModelCard
from actspan.models.foreign import ForeignWeights
from actspan.models.supervised import released as actionformer
from actspan.models.supervised.config import SupervisedConfig
from actspan.models.weak import released as pmil
from actspan.models.weak.config import TwoStageConfig
from actspan.storage import Location
from actspan.temporal.sample import FeatureSpec
from actspan.workflows.model_store import network_with, save_model
from actspan.workflows.recipe import SupervisedRecipe, build_recipe, part_of
from actspan.workflows.recipe_files import requested_keys

LAYOUTS = {"actionformer": actionformer, "pmil": pmil}
USUAL_FPS = 30


def import_model(
    checkpoint: Location,
    recipe: Location,
    out: Location,
    *,
    classes: Location | None = None,
    overrides: Mapping[str, object] | None = None,
) -> ModelCard:
    """Turns a checkpoint from ActionFormer's or P-MIL's code into a model.

    Sizes come from the weights, and the rest from the recipe. `classes` is the annotation file that the
    checkpoint was trained on, whose `label_id`s order the class names.
    """
    keys = requested_keys(recipe, overrides)
    if keys["method"] not in LAYOUTS or "released.stride_frames" not in keys:
        raise ActspanError(
            f"Recipe {recipe} does not describe a released checkpoint. Use actionformer-thumos14, "
            "actionformer-activitynet13, pmil-thumos14, or a recipe with one of them as its `base`."
        )
    storage.require_unused(out, depth=1)
    layout = LAYOUTS[keys["method"]]
    theirs = ForeignWeights.read(storage.read(checkpoint), str(checkpoint), layout.ENTRY)
    try:
        weights = layout.convert(theirs)
        sizes, streams, class_count = layout.sizes(weights)
    except (RuntimeError, ValueError) as error:
        raise ActspanError(f"The weights in {checkpoint} do not fit each other: {error}.") from error
    settled = build_recipe(
        keys | {f"model.{key}": size for key, size in sizes.items()} | {"model.standardise": False}
    )

    is_supervised = isinstance(settled, SupervisedRecipe)
    is_agnostic = keys.get("model.class_agnostic", False)
    names = read_annotations(classes).classes if classes else settled.released.classes or []
    if is_agnostic and not classes:
        names = [ANY_ACTION]
    if len(names) != class_count:
        if classes or is_agnostic:
            raise ActspanError(
                f"{checkpoint} has {class_count} classes, but {classes or recipe} has {len(names)}."
            )
        note(
            f"The recipe does not name these {class_count} classes, so they are numbered from 0. See "
            "--classes."
        )
        names = [str(index) for index in range(class_count)]
    timing = settled.released.timing
    step_seconds = (timing.stride_frames or 0) / (timing.fps or USUAL_FPS)
    card = ModelCard(
        architecture=part_of(settled, SupervisedConfig)
        if is_supervised
        else part_of(settled, TwoStageConfig, smil=None),
        classes=names,
        features=FeatureSpec(streams=streams, timing=timing, snippet_seconds=step_seconds),
        score_threshold=DEFAULT_THRESHOLD,
    )
    save_model(out, card, network_with(card, weights, str(checkpoint)))
    return card

"""Chooses the settings that a recipe leaves open, from the training videos alone."""

import math

import numpy as np

from actspan.datasets.dataset import Dataset
from actspan.models.card import ModelCard
from actspan.schema import flattened
from actspan.workflows.recipe import Keys, PetalWeakRecipe, PmilRecipe, Recipe, SmilRecipe, SupervisedRecipe

MIN_STEPS, PASSES = 700, 35
STUDENT_MIN_STEPS, STUDENT_PASSES = 500, 10  # Any longer, and it learns its teacher's mistakes.
BATCH_SNIPPETS = 1024
MAX_CROP_SNIPPETS = 2304
REDUNDANT_FROM_CHANNELS = 256  # Among fewer, one channel may be all that shows an action.
AGAINST_MEMORISING = {
    "model.subject_dropout": 0.5,
    "augment.min_crop_ratio": 0.5,
    "augment.max_speed_ratio": 1.35,
}
BASE_WIDTH, BASE_LR = 128, 1e-3

MIL_BATCH, MIL_BASE_LR = 10, 1e-3
PMIL_FULL_RATE_CHANNELS = 400
MIL_MIN_STEPS, MIL_STEPS_PER_CLASS, MIL_PASSES = 1000, 20, 25
WIDER_DECODINGS = ((0.05, 0.2), (0.02, 4.0))  # the class threshold, and S-MIL's weight for the video's score
MAX_SAMPLED_SNIPPETS, SPARSE_FROM_SNIPPETS = 500, 256


class _Sizer:
    """Later choices follow earlier ones, whoever made them."""

    def __init__(self, requested: Keys, dataset: Dataset, rows: np.ndarray) -> None:
        self.requested, self.dataset, self.rows = requested, dataset, rows
        self.features, self.snippets = dataset.manifest.features, dataset.column("snippets")[rows]
        self.chosen: Keys = {}

    def choose(self, key: str, value: float) -> float:
        if key not in self.requested:
            self.chosen[key] = value
        return self.requested.get(key) or value

    def supervised(self, recipe: SupervisedRecipe | PetalWeakRecipe) -> None:
        snippets = (
            np.full_like(self.snippets, recipe.model.resize_to) if recipe.model.resize_to else self.snippets
        )
        if isinstance(recipe, PetalWeakRecipe):  # It may not look at any segment.
            longest_action, segment_counts = min(np.quantile(snippets, 0.9), 128), np.zeros_like(snippets)
        else:
            bounds, owners = self.dataset.flattened("segments", self.rows)
            step_seconds = self.dataset.column("step_seconds")[self.rows] * self.snippets / snippets
            longest_action = max(1.0, np.quantile((bounds[:, 1] - bounds[:, 0]) / step_seconds[owners], 0.99))
            segment_counts = np.bincount(owners, minlength=len(snippets))

        # The top level should reach from the middle of a long action to its ends in about 2 strides.
        self.choose("model.levels", _within(math.ceil(math.log2(longest_action / 4)) + 1, 3, 10))
        crop = self.choose(
            "augment.crop_snippets", int(min(snippets.max(), max(MAX_CROP_SNIPPETS, 4 * longest_action)))
        )
        width = self.choose("model.width", self._width(snippets.sum()))
        if recipe.method != "actionformer" and self.features.subject_stream:
            plenty = snippets.sum() >= 100_000
            self.choose("model.subject_depth", 8 if plenty else 2)
            if not plenty:
                channels = self.features.streams[self.features.subject_stream]
                self.choose("model.subject_width", _within(channels, 64, 128))
                if channels >= REDUNDANT_FROM_CHANNELS:
                    for key, value in AGAINST_MEMORISING.items():
                        self.choose(key, value)

        clip_snippets = np.minimum(snippets, crop).mean()
        usual_batch = min(len(snippets), _within(_power_of_two(BATCH_SNIPPETS / clip_snippets), 2, 16))
        # The usual batch already makes up for short videos, so only a larger one earns a higher rate.
        self._lr("", BASE_LR, width, self.choose("train.batch_size", usual_batch) / usual_batch)
        steps, passes = (
            (STUDENT_MIN_STEPS, STUDENT_PASSES) if recipe.method == "petal-weak" else (MIN_STEPS, PASSES)
        )
        videos_to_see = max(steps * usual_batch, passes * snippets.sum() / clip_snippets)
        self.choose("train.epochs", math.ceil(videos_to_see / len(snippets)))

        self.choose("decode.caps_per_snippets", int(crop))
        densest = (segment_counts * np.minimum(1, crop / snippets)).max()
        self.choose("decode.max_detections", max(200, 4 * math.ceil(densest)))

    def smil(self, prefix: str) -> None:
        typical = int(min(np.quantile(self.snippets, 0.7), MAX_SAMPLED_SNIPPETS))
        sampled = self.choose(f"{prefix}augment.sampled_snippets", typical)
        # The fewer a video's snippets, the more of them an action covers, and the less sparse attention is.
        self.choose(f"{prefix}loss.lambda_sparsity", round(0.8 * min(1, sampled / SPARSE_FROM_SNIPPETS), 2))
        # CO2-Net's filters are as wide as the features, and wide layers need smaller steps.
        base_lr = MIL_BASE_LR * min(1, math.sqrt(1.5 * BASE_WIDTH / self.features.width))
        width = self._mil(prefix, self._width(self.snippets.sum()), base_lr)
        self.choose(f"{prefix}model.attention_width", max(BASE_WIDTH, int(width)) // 2)

    def pmil(self, prefix: str) -> None:
        """On wide features, a narrow network or a high rate learns to rank the shortest proposals first."""
        self._mil(prefix, self._width(), MIL_BASE_LR * min(1, PMIL_FULL_RATE_CHANNELS / self.features.width))

    def _mil(self, prefix: str, usual_width: int, base_lr: float) -> float:
        classes = len(self.dataset.manifest.classes)
        width = self.choose(f"{prefix}model.width", max(usual_width, min(512, _power_of_two(classes))))
        usual_batch = min(len(self.rows), MIL_BATCH)
        batch = self.choose(f"{prefix}train.batch_size", self.requested.get("train.batch_size", usual_batch))
        self._lr(prefix, base_lr, width, batch / MIL_BATCH)
        steps = max(MIL_MIN_STEPS, MIL_STEPS_PER_CLASS * classes)
        self.choose(f"{prefix}train.epochs", max(MIL_PASSES, math.ceil(steps * usual_batch / len(self.rows))))
        return width

    def _width(self, snippets: float = math.inf) -> int:
        return _within(_power_of_two(min(self.features.width / 4, snippets / 400)), BASE_WIDTH, 512)

    def _lr(self, prefix: str, base_lr: float, width: float, relative_batch: float) -> None:
        lr = base_lr * BASE_WIDTH / max(width, BASE_WIDTH) * math.sqrt(relative_batch)
        self.choose(f"{prefix}train.lr", float(f"{lr:.2g}"))


def sized_keys(recipe: Recipe, requested: Keys, dataset: Dataset, rows: np.ndarray) -> Keys:
    """The keys that `requested` lacks."""
    sizer = _Sizer(requested, dataset, rows)
    if isinstance(recipe, PmilRecipe | PetalWeakRecipe):
        if not (recipe.proposals or recipe.start_from):
            sizer.smil("smil.")
        sizer.pmil("" if isinstance(recipe, PmilRecipe) else "pmil.")
    if isinstance(recipe, SmilRecipe):
        sizer.smil("")
    elif not isinstance(recipe, PmilRecipe):
        sizer.supervised(recipe)
    return sizer.chosen


def decoding_alternatives(recipe: Recipe, requested: Keys, card: ModelCard, sees_bounds: bool) -> list[Keys]:
    """Where classes are hard to tell apart, it pays to keep more of them.

    S-MIL then does best to lean on the video's score, and P-MIL to go without S-MIL's. Validation that
    sees no bounds would favour fusion for its classes, so it is not offered that choice.
    """
    if not recipe.evaluate.choose_decoding or not isinstance(recipe, SmilRecipe | PmilRecipe):
        return []
    smil = "" if isinstance(recipe, SmilRecipe) else "smil."
    free = flattened(card.architecture.model_dump()).keys() - requested.keys()
    alternatives = [
        {
            "decode.class_threshold": threshold,
            f"{smil}decode.class_threshold": threshold,
            f"{smil}decode.video_score_weight": weight,
        }
        for threshold, weight in WIDER_DECODINGS
    ]
    if isinstance(recipe, PmilRecipe) and recipe.decode.fuse and "decode.fuse" in free:
        alternatives = [*alternatives * sees_bounds, alternatives[-1] | {"decode.fuse": False}]
    return [{key: value for key, value in keys.items() if key in free} for keys in alternatives]


def _power_of_two(value: float) -> int:
    return 2 ** max(0, round(math.log2(value)))


def _within(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)

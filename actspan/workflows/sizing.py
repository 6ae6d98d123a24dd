"""Chooses the settings that a recipe leaves open, from the training videos alone."""

import math

import numpy as np

from actspan.datasets.dataset import Dataset
from actspan.workflows.recipe import Keys, Recipe

MIN_STEPS = 700
PASSES = 35
BATCH_SNIPPETS = 1024
MAX_CROP_SNIPPETS = 2304
BASE_WIDTH, BASE_BATCH, BASE_LR = 128, 2, 1e-3


def sized_keys(recipe: Recipe, requested: Keys, dataset: Dataset, rows: np.ndarray) -> Keys:
    """The keys that `requested` lacks. Later choices follow earlier ones, whoever made them."""
    chosen: Keys = {}

    def choose(key: str, value: float) -> float:
        if key not in requested:
            chosen[key] = value
        return requested.get(key, value)

    stored = dataset.column("snippets")[rows]
    snippets = np.full_like(stored, recipe.model.resize_to) if recipe.model.resize_to else stored
    bounds, owners = dataset.flattened("segments", rows)
    step_seconds = dataset.column("step_seconds")[rows] * stored / snippets
    longest_action = max(1.0, np.quantile((bounds[:, 1] - bounds[:, 0]) / step_seconds[owners], 0.99))

    # The top level should reach from the middle of a long action to its ends in about 2 strides.
    choose("model.levels", int(np.clip(math.ceil(math.log2(longest_action / 4)) + 1, 3, 10)))
    crop = choose(
        "augment.crop_snippets", int(min(snippets.max(), max(MAX_CROP_SNIPPETS, 4 * longest_action)))
    )
    clip_snippets = np.minimum(snippets, crop).mean()
    features = dataset.manifest.features
    width = choose(
        "model.width", int(np.clip(_power_of_two(min(features.width / 4, snippets.sum() / 400)), 128, 512))
    )
    if recipe.method == "petal" and features.subject_stream:
        plenty = snippets.sum() >= 100_000
        choose("model.subject_depth", 8 if plenty else 2)
        if not plenty:
            choose("model.subject_width", int(np.clip(features.streams[features.subject_stream], 64, 128)))

    usual_batch = min(len(rows), int(np.clip(_power_of_two(BATCH_SNIPPETS / clip_snippets), 2, 16)))
    batch = choose("train.batch_size", usual_batch)
    choose(
        "train.lr",
        float(f"{BASE_LR * BASE_WIDTH / max(width, BASE_WIDTH) * math.sqrt(batch / BASE_BATCH):.2g}"),
    )
    videos_to_see = max(MIN_STEPS * usual_batch, PASSES * snippets.sum() / clip_snippets)
    choose("train.epochs", math.ceil(videos_to_see / len(rows)))

    choose("decode.caps_per_snippets", int(crop))
    densest = (np.bincount(owners, minlength=len(rows)) * np.minimum(1, crop / snippets)).max()
    choose("decode.max_detections", max(200, 4 * math.ceil(densest)))
    return chosen


def _power_of_two(value: float) -> int:
    return 2 ** max(0, round(math.log2(value)))

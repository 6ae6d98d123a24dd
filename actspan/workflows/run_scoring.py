"""The videos that a run is scored on."""

from dataclasses import dataclass, replace

import numpy as np

from actspan.datasets.dataset import Dataset
from actspan.datasets.splits import HOLDOUT, Splits
from actspan.distributed.inference import Predictor, without_answers
from actspan.evaluation.class_scores import read_class_scores
from actspan.evaluation.detections import Detections
from actspan.evaluation.scores import Scores, score, score_videos
from actspan.workflows.job import supervision_of
from actspan.workflows.recipe import EvaluateConfig, Recipe

MIN_MARGIN_POINTS = 1.0  # A smaller difference in validation mAP is taken for noise.


@dataclass(frozen=True)
class Benchmark:
    dataset: Dataset
    rows: np.ndarray
    config: EvaluateConfig
    uses_segments: bool  # or only video-level labels

    @property
    def margin_points(self) -> float:
        """No less than one segment can move the score: a class with few weighs as much as any other."""
        if not self.uses_segments:
            return MIN_MARGIN_POINTS
        _, counts = np.unique(self.dataset.flattened("segment_labels", self.rows)[0], return_counts=True)
        return max(MIN_MARGIN_POINTS, float(100 / len(counts) / counts.min()))

    def score(self, predictor: Predictor, classes: list[str], title: str | None = None) -> Scores:
        """`classes` are the model's."""
        config, truth = self.config, self.dataset.annotations(self.rows)
        if not self.uses_segments:
            predictor = replace(predictor, reveal=without_answers)
        found = Detections(classes, predictor.detect_rows(self.dataset, self.rows, title))
        if config.class_scores:
            found = read_class_scores(config.class_scores, found.videos, truth.classes).fuse(found)
        if self.uses_segments:
            return score(found, truth, config.protocol, config.tiou)
        return score_videos(found, truth)


def benchmarks_of(
    recipe: Recipe, dataset: Dataset, splits: Splits
) -> tuple[Benchmark | None, Benchmark | None]:
    """Validation's and test's. Each goes by segments if it has any and may read them, or else by labels."""
    is_weak = supervision_of(recipe) == "labels"

    def benchmark(rows: np.ndarray, hides_segments: bool) -> Benchmark | None:
        for column in ["segments"] * (not hides_segments) + ["labels"] * is_weak:
            if len(dataset.flattened(column, rows)[0]):
                return Benchmark(dataset, rows, recipe.evaluate, uses_segments=column == "segments")
        return None

    # Held-out videos are training videos, whose segments a weak recipe must not read.
    is_held_out = splits.names.validation == HOLDOUT
    return benchmark(splits.validation, is_weak and is_held_out), benchmark(splits.test, False)

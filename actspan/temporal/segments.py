"""Labelled intervals, and how much they overlap."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Segments:
    """One video's truth or detections. The holder knows whether bounds are seconds or grid positions."""

    bounds: np.ndarray  # [segments, 2] float64: start, end
    labels: np.ndarray  # [segments] int64, into a list of classes
    scores: np.ndarray  # [segments] float64; 1 for truth

    @staticmethod
    def of(bounds: object, labels: object, scores: object = None) -> "Segments":
        labels = np.asarray(labels, dtype=np.int64)
        return Segments(
            np.asarray(bounds, dtype=np.float64).reshape(-1, 2),
            labels,
            np.ones(len(labels)) if scores is None else np.asarray(scores, dtype=np.float64),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Segments":
        return Segments(self.bounds[chosen], self.labels[chosen], self.scores[chosen])

    @property
    def lengths(self) -> np.ndarray:
        return self.bounds[:, 1] - self.bounds[:, 0]

    def with_bounds(self, bounds: np.ndarray) -> "Segments":
        return replace(self, bounds=bounds)

    def ranked(self) -> "Segments":
        return self[np.argsort(-self.scores, kind="stable")]


def join_segments(parts: list[Segments]) -> Segments:
    parts = parts or [Segments.of([], [])]
    return Segments(
        np.concatenate([part.bounds for part in parts]),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.scores for part in parts]),
    )


def tiou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Temporal IoU of bounds [..., 2], broadcast; 0 for two empty segments.

    No epsilon: times with one decimal often land exactly on a threshold.
    """
    shared = (np.minimum(first[..., 1], second[..., 1]) - np.maximum(first[..., 0], second[..., 0])).clip(0)
    union = (first[..., 1] - first[..., 0]) + (second[..., 1] - second[..., 0]) - shared
    return shared / np.where(union > 0, union, 1.0)


def overlap_ranges(
    groups: np.ndarray, bounds: np.ndarray, query_groups: np.ndarray, query_bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Finds, without comparing all pairs, the segments of its own group that each query may overlap.

    Returns `order`, `first` and `stop`: those of query i are among `order[first[i]:stop[i]]`.
    """
    # NumPy orders complex numbers by real part, then imaginary: a two-part key that stays exact.
    starts = groups + 1j * bounds[:, 0]
    order = np.argsort(starts, kind="stable")
    furthest_ends = np.maximum.accumulate((groups + 1j * bounds[:, 1])[order])
    first = np.searchsorted(furthest_ends, query_groups + 1j * query_bounds[:, 0], side="right")
    stop = np.searchsorted(starts[order], query_groups + 1j * query_bounds[:, 1], side="left")
    return order, first, np.maximum(first, stop)


def overlap_pairs(
    groups: np.ndarray, bounds: np.ndarray, query_groups: np.ndarray, query_bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`overlap_ranges` as index pairs (query, segment), ordered by query."""
    order, first, stop = overlap_ranges(groups, bounds, query_groups, query_bounds)
    queries = np.repeat(np.arange(len(first)), stop - first)
    return queries, order[first[queries] + positions_within(stop - first)]


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """Where each run begins when runs of these lengths lie end to end."""
    return np.cumsum(lengths) - lengths


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """Each element's place in its own run: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(starts_of(lengths), lengths)

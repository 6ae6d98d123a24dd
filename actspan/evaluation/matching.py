"""Greedy matching of ranked detections to the truth, for all videos and classes at once."""

from collections.abc import Sequence

import numpy as np

from actspan.temporal.segments import overlap_pairs, tiou


def match(
    groups: np.ndarray,
    bounds: np.ndarray,
    true_groups: np.ndarray,
    true_bounds: np.ndarray,
    tious: Sequence[float],
) -> np.ndarray:
    """[tious, detections] bool: the true positives. A group is one class in one video.

    Detections come best first. Each takes the free truth of its group that it overlaps most, and
    the last listed of equals, as the published evaluators usually do.
    """
    detections, truths = overlap_pairs(true_groups, true_bounds, groups, bounds)
    overlaps = tiou(bounds[detections], true_bounds[truths])
    pairs = np.flatnonzero(overlaps >= min(tious))
    pairs = pairs[np.lexsort((-truths[pairs], -overlaps[pairs], detections[pairs]))]
    hits = np.zeros((len(tious), len(groups)), bool)
    for hit, threshold in zip(hits, tious, strict=True):
        open_pairs = pairs[overlaps[pairs] >= threshold]
        detection, truth = detections[open_pairs], truths[open_pairs]
        taken = np.zeros(len(true_groups), bool)
        while len(detection):
            # A detection's first choice is final once no better detection could still want it.
            best_claim = np.full(len(true_groups), len(groups))
            np.minimum.at(best_claim, truth, detection)
            final = (np.diff(detection, prepend=-1) > 0) & (best_claim[truth] == detection)
            hit[detection[final]] = taken[truth[final]] = True
            still_open = ~hit[detection] & ~taken[truth]
            detection, truth = detection[still_open], truth[still_open]
    return hits


def average_precision(hits: np.ndarray, truths: int) -> np.ndarray:
    """[tious], from one class's ranked `hits` [tious, detections], with interpolated precision."""
    precision = hits.cumsum(1) / np.arange(1, hits.shape[1] + 1)
    best_later = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return (best_later * hits).sum(1) / truths

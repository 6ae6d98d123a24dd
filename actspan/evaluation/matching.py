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
    """[tious, detections]: the truth that each takes, or -1. A group is one class in one video.

    Detections come best first. Each takes the free truth of its group that it overlaps most, and
    the last listed of equals, as the published evaluators usually do.
    """
    detections, truths = overlap_pairs(true_groups, true_bounds, groups, bounds)
    overlaps = tiou(bounds[detections], true_bounds[truths])
    pairs = np.flatnonzero(overlaps >= min(tious))
    pairs = pairs[np.lexsort((-truths[pairs], -overlaps[pairs], detections[pairs]))]
    matches = np.full((len(tious), len(groups)), -1, np.int32)
    for matched, threshold in zip(matches, tious, strict=True):
        open_pairs = pairs[overlaps[pairs] >= threshold]
        detection, truth = detections[open_pairs], truths[open_pairs]
        taken = np.zeros(len(true_groups), bool)
        while len(detection):
            # A detection's first choice is final once no better detection could still want it.
            best_claim = np.full(len(true_groups), len(groups))
            np.minimum.at(best_claim, truth, detection)
            final = (np.diff(detection, prepend=-1) > 0) & (best_claim[truth] == detection)
            matched[detection[final]], taken[truth[final]] = truth[final], True
            still_open = (matched[detection] < 0) & ~taken[truth]
            detection, truth = detection[still_open], truth[still_open]
    return matches


def interpolated_precision(gains: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """At each hit [..., hits], from how often it counts and how many detections count up to it."""
    precision = gains.cumsum(-1) / seen.clip(1)
    return np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]


def average_precision(hits: np.ndarray, truths: np.ndarray, repeats: np.ndarray | None = None) -> np.ndarray:
    """[..., tious] in percent, from one class's ranked `hits` [tious, detections] and its `truths` [...].

    `repeats` [..., detections] says how often each detection counts.
    """
    repeats = np.ones(hits.shape[1]) if repeats is None else repeats
    seen = repeats.cumsum(-1)
    areas = [
        (interpolated_precision(repeats[..., hit], seen[..., hit]) * repeats[..., hit]).sum(-1)
        for hit in hits
    ]
    return 100 * np.stack(areas, -1) / np.asarray(truths)[..., None]

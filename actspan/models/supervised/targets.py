"""Which points of the pyramid answer for which segments."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actspan.temporal.segments import Segments, join_segments, overlap_ranges, positions_within, starts_of

CENTRE_RADIUS_STRIDES = 1.5
# A level answers for distances of 2 to 4 of its strides; the lowest and highest take the rest too.
REACH_STRIDES = (2, 4)
SAME_LENGTH_SNIPPETS = 1e-3


class Targets(NamedTuple):
    classes: Tensor  # [points, classes], multi-hot
    positives: Tensor  # [positives]: the points that have a segment
    offsets: Tensor  # [positives, 2], in strides of the point's level
    weights: Tensor  # [points]: a positive's is its segment's score
    known_edges: Tensor  # [positives, 2] bool


def assign_targets(
    segments: Sequence[Segments],
    level_lengths: np.ndarray,
    classes: int,
    uncertain: Sequence[np.ndarray] = (),
) -> Targets:
    """`segments` has each video's, on its grid; `level_lengths` is [levels, videos].

    Within a video's `uncertain` spans [spans, 2], neither edges nor background are trained.
    """
    joined = join_segments(list(segments))
    videos = np.repeat(np.arange(len(segments)), [len(own) for own in segments])
    levels = len(level_lengths)

    # Only the three points nearest a segment's centre can qualify: arrays are [segments, levels, 3].
    # Rounding to float32 settles ties that the conversion from seconds has disturbed.
    starts, ends = joined.bounds.astype(np.float32).T[:, :, None, None]
    strides = (2 ** np.arange(levels, dtype=np.float32))[:, None]
    centres = (starts + ends) / 2
    steps = np.rint(centres / strides) + np.array([-1, 0, 1], np.float32)
    to_start, to_end = (steps * strides - starts) / strides, (ends - steps * strides) / strides
    reach = np.maximum(to_start, to_end)
    level_index = np.arange(levels)[:, None]
    qualifies = (
        (np.abs(steps * strides - centres) < CENTRE_RADIUS_STRIDES * strides)
        & (np.minimum(to_start, to_end) > 0)
        & ((reach >= REACH_STRIDES[0]) | (level_index == 0))
        & ((reach <= REACH_STRIDES[1]) | (level_index == levels - 1))
        & (steps >= 0)
        & (steps < level_lengths.T[videos, :, None])
    )
    segment, level, _ = np.nonzero(qualifies)
    first_points = starts_of(level_lengths.ravel()).reshape(level_lengths.shape)
    points = first_points[level, videos[segment]] + steps[qualifies].astype(np.int64)
    lengths = (ends - starts).ravel()[segment]

    # The shortest segment at a point sets its offsets; any as short add their classes.
    order = np.lexsort((segment, lengths, points))
    positives, first = np.unique(points[order], return_index=True)
    shortest = order[first]
    as_short = lengths <= lengths[shortest][np.searchsorted(positives, points)] + SAME_LENGTH_SNIPPETS
    hot = np.zeros((level_lengths.sum(), classes), np.float32)
    hot[points[as_short], joined.labels[segment[as_short]]] = 1
    offsets = np.stack([to_start[qualifies], to_end[qualifies]], axis=1)[shortest]

    weights, known_edges = np.ones(len(hot), np.float32), np.ones((len(joined), 2), bool)
    if any(map(len, uncertain)):
        point_levels, point_videos = np.divmod(
            np.repeat(np.arange(level_lengths.size), level_lengths.ravel()), len(segments)
        )
        positions = positions_within(level_lengths.ravel()) * 2**point_levels
        weights[_within(uncertain, point_videos, positions)] = 0
        known_edges = ~_within(uncertain, np.repeat(videos, 2), joined.bounds.ravel()).reshape(-1, 2)
    weights[positives] = joined.scores[segment[shortest]]
    return Targets(*map(torch.from_numpy, (hot, positives, offsets, weights, known_edges[segment[shortest]])))


def _within(spans: Sequence[np.ndarray], videos: np.ndarray, positions: np.ndarray) -> np.ndarray:
    span_videos = np.repeat(np.arange(len(spans)), list(map(len, spans)))
    _, first, stop = overlap_ranges(span_videos, np.concatenate(spans), videos, np.stack([positions] * 2, 1))
    return stop > first

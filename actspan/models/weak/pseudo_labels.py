"""A teacher's detections on a training video, cleaned into segments that a student can learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from actspan.models.weak.config import PseudoLabelConfig
from actspan.temporal.segments import Segments, join_segments, tiou

MERGE_TIOU = 0.6
# Detections that overlap this much are versions of one action, and show how sure its edges are.
RIVAL_TIOU = 0.3
MIN_VOTE_RATIO = 0.05


@dataclass(frozen=True)
class PseudoLabels:
    segments: Segments  # scores are the weights of their losses
    uncertain: np.ndarray  # [spans, 2]


def clean(teachers: Sequence[Segments], video_labels: list[int], config: PseudoLabelConfig) -> PseudoLabels:
    """Picks each class's best detections that do not overlap. Several teachers have an equal say."""
    if config.own_classes:
        teachers = [own[np.isin(own.labels, video_labels)] for own in teachers]
    found = join_segments([_relative(own, config.own_classes) for own in teachers]).ranked()
    found = found[(found.scores >= MIN_VOTE_RATIO) & (found.lengths > 0)]
    free = found.scores >= min(config.keep_ratio, config.doubt_ratio or 1)
    kept, uncertain = [], []
    while free.any():
        best = int(free.argmax())
        overlaps = tiou(found.bounds[best], found.bounds) * (found.labels == found.labels[best])
        free &= overlaps == 0
        if found.scores[best] < config.keep_ratio:
            uncertain.append(found.bounds[best])
            continue
        votes = found.scores * (overlaps >= RIVAL_TIOU)
        mean = np.average(found.bounds, 0, votes)
        bounds = (
            np.average(found.bounds, 0, votes * (overlaps >= MERGE_TIOU))
            if config.merge
            else found.bounds[best]
        )
        spreads = np.sqrt(np.average((found.bounds - mean) ** 2, 0, votes))
        for edge, spread in zip(bounds, spreads, strict=True):
            if config.edge_tolerance and spread > config.edge_tolerance * (bounds[1] - bounds[0]):
                uncertain.append([edge - spread, edge + spread])
        kept.append(
            Segments.of(bounds, found.labels[[best]], found.scores[[best]] if config.weighted else None)
        )
    return PseudoLabels(join_segments(kept), np.reshape(uncertain, (-1, 2)))


def _relative(found: Segments, per_class: bool) -> Segments:
    """Scores as shares of the best. A class that the video is known to hold has its own best."""
    groups = found.labels * per_class
    best = np.full(groups.max(initial=0) + 1, 1e-12)
    np.maximum.at(best, groups, found.scores)
    return replace(found, scores=found.scores / best[groups])

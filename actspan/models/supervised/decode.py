"""From one video's point outputs to its detections."""

import math
from collections.abc import Sequence

import numpy as np

from actspan.models.supervised.config import DecodeConfig
from actspan.temporal.nms import soft_nms
from actspan.temporal.segments import Segments, join_segments
from actspan.temporal.timeline import Timeline


def decode_video(
    probabilities: Sequence[np.ndarray],
    offsets: Sequence[np.ndarray],
    timeline: Timeline,
    config: DecodeConfig,
) -> Segments:
    """Takes [points, classes] and [points, 2] for each level. Returns ranked detections, in seconds."""
    cap_factor = math.ceil(timeline.snippets / (config.caps_per_snippets or timeline.snippets))
    candidates = []
    for level, (level_probabilities, level_offsets) in enumerate(zip(probabilities, offsets, strict=True)):
        scores = level_probabilities.ravel()
        chosen = np.flatnonzero(scores > config.min_score)
        cap = config.candidates_per_level * cap_factor
        if len(chosen) > cap:
            chosen = chosen[np.argpartition(scores[chosen], -cap)[-cap:]]
        steps, labels = np.divmod(chosen, level_probabilities.shape[1])
        found = Segments.of(
            (steps[:, None] + level_offsets[steps] * [-1, 1]) * 2**level, labels, scores[chosen]
        )
        candidates.append(found[found.lengths > config.min_length_snippets])
    kept = soft_nms(
        join_segments(candidates),
        sigma=config.sigma,
        min_score=config.min_score,
        max_count=config.max_detections * cap_factor,
        per_class=config.per_class,
        voting_tiou=config.voting_tiou,
    )
    return kept.with_bounds(timeline.to_seconds(kept.bounds).clip(0, timeline.duration_seconds))

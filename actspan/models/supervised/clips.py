"""A sample as the network takes it: resized, cropped or sped up, with its segments on the snippet grid."""

from dataclasses import dataclass

import numpy as np

from actspan.models.supervised.config import AugmentConfig, ModelConfig
from actspan.temporal.sample import Sample, Subjects
from actspan.temporal.segments import Segments
from actspan.temporal.timeline import Timeline

CROP_ATTEMPTS = 200
MIN_KEPT_SHARE = 0.5


@dataclass(frozen=True)
class Clip:
    snippets: int
    streams: dict[str, np.ndarray]  # each [snippets, width]
    subjects: Subjects | None
    segments: Segments  # grid positions; scores weigh their losses
    uncertain: np.ndarray  # [spans, 2] grid positions


def model_timeline(timeline: Timeline, config: ModelConfig) -> Timeline:
    return timeline if config.resize_to is None else timeline.resized(config.resize_to)


def clip_of(
    sample: Sample, config: ModelConfig, augment: AugmentConfig, random: np.random.Generator | None = None
) -> Clip:
    """The whole video or, given `random`, a training crop of it, at a speed of its own."""
    speed = augment.max_speed_ratio ** random.uniform(-1, 1) if random and augment.max_speed_ratio > 1 else 1
    timeline = model_timeline(sample.timeline, config).at_speed(speed)
    segments = sample.segments or Segments.of([], [])
    labels = np.zeros_like(segments.labels) if config.class_agnostic else segments.labels
    segments = Segments.of(timeline.to_grid(segments.bounds), labels, segments.scores)

    start, snippets = 0, timeline.snippets
    if random is not None:
        start, snippets = _draw_crop(segments, timeline, augment, random)
    if snippets < timeline.snippets or config.resize_to is not None:
        segments = _segments_within(segments, start, snippets, timeline.margin_snippets)

    chosen = np.arange(start, start + snippets)
    if config.resize_to is None and speed == 1:
        streams = {name: rows[start : start + snippets] for name, rows in sample.streams.items()}
    else:
        stored = sample.timeline.snippets
        sources = ((chosen * speed + 0.5) * stored / (config.resize_to or stored) - 0.5).clip(0, stored - 1)
        streams = {name: _interpolate(rows, sources) for name, rows in sample.streams.items()}
        chosen = np.rint(sources).astype(np.int64)  # People cannot be blended: take the nearest snippet's.
    subjects = sample.subjects.take(chosen, config.subjects) if sample.subjects else None
    uncertain = np.zeros((0, 2)) if sample.uncertain is None else timeline.to_grid(sample.uncertain) - start
    return Clip(snippets, streams, subjects, segments, uncertain)


def _draw_crop(
    segments: Segments, timeline: Timeline, augment: AugmentConfig, random: np.random.Generator
) -> tuple[int, int]:
    """A start and a length that keep at least one action, if that can be had."""
    total = timeline.snippets
    snippets = augment.crop_snippets
    if total <= snippets:
        snippets = int(random.integers(max(round(augment.min_crop_ratio * total), 1), total + 1))
    for start in random.integers(total - snippets + 1, size=CROP_ATTEMPTS).tolist():
        if not segments or _segments_within(segments, start, snippets, timeline.margin_snippets):
            break
    return start, snippets


def _segments_within(segments: Segments, start: int, snippets: int, margin: float) -> Segments:
    clipped = segments.with_bounds((segments.bounds - start).clip(-margin, snippets + margin))
    return clipped[(clipped.lengths > 0) & (clipped.lengths >= MIN_KEPT_SHARE * segments.lengths)]


def _interpolate(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    below = positions.astype(np.int64)
    share = (positions - below).astype(np.float32)[:, None]
    return rows[below] * (1 - share) + rows[np.minimum(below + 1, len(rows) - 1)] * share

"""What the two multiple-instance methods share: dropout, the video-level loss, and decoding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from actspan.models.method import Draw
from actspan.models.weak.config import WeakDecodeConfig
from actspan.temporal.nms import soft_nms
from actspan.temporal.sample import Sample
from actspan.temporal.segments import Segments
from actspan.temporal.timeline import Timeline

# Dropout draws a byte for each value, which is eight times as fast as drawing a float.
DROPOUT_LEVELS = 256


def draw_kept(random: np.random.Generator, rate: float, out: np.ndarray) -> None:
    """Fills a bool array with the values that dropout keeps."""
    draws = random.bit_generator.random_raw(-(-out.size // 8)).view(np.uint8)[: out.size]
    np.greater_equal(draws.reshape(out.shape), _dropped_levels(rate), out=out)


def dropout(values: Tensor, kept: Tensor | None, rate: float) -> Tensor:
    if kept is None:
        return values
    scale = DROPOUT_LEVELS / (DROPOUT_LEVELS - _dropped_levels(rate))
    return values * kept.view(torch.uint8).to(values.dtype).mul_(scale)


def label_matrix(draws: Sequence[Draw], classes: int) -> Tensor:
    """[videos, classes], multi-hot."""
    labels = np.zeros((len(draws), classes), np.float32)
    for row, draw in zip(labels, draws, strict=True):
        row[draw.sample.labels or []] = 1
    return torch.from_numpy(labels)


def top_k(instances: int, divisor: float) -> int:
    return min(instances, max(1, int(instances // divisor)))


def mil_loss(video_logits: Tensor, labels: Tensor, with_background: bool) -> Tensor:
    """Summed over `video_logits` [..., videos, classes + 1], in which the background is last."""
    targets = functional.pad(labels, (0, 1), value=float(with_background))
    return -(targets / (targets.sum(1, keepdim=True) + 1e-4) * video_logits.log_softmax(-1)).sum()


def chosen_classes(video_scores: np.ndarray, known: list[int] | None, config: WeakDecodeConfig) -> np.ndarray:
    """The known classes, if they are given; or those that pass the threshold; or else the best."""
    if known is not None:
        return np.array(known, np.int64)
    passing = np.flatnonzero(video_scores >= config.class_threshold)
    return passing if len(passing) else video_scores.argmax(0, keepdims=True)


def scored_proposals(bounds: np.ndarray, classes: np.ndarray, scores: np.ndarray) -> Segments:
    """Every proposal under every class, from `scores` [proposals, classes chosen]."""
    return Segments.of(np.tile(bounds, (len(classes), 1)), np.repeat(classes, len(bounds)), scores.T.ravel())


def detections(
    candidates: Sequence[Segments], samples: Sequence[Sample], config: WeakDecodeConfig
) -> list[Segments]:
    """In seconds. The authors' Soft-NMS keeps everything, and counts an end as one more snippet."""
    found = []
    for own, sample in zip(candidates, samples, strict=True):
        inclusive = own.with_bounds(np.add(own.bounds, [0, 1]))
        kept = soft_nms(inclusive, sigma=config.sigma, min_score=-np.inf, max_count=len(own))
        found.append(in_seconds(kept.with_bounds(np.subtract(kept.bounds, [0, 1])), sample.timeline))
    return found


def in_seconds(segments: Segments, timeline: Timeline) -> Segments:
    return segments.with_bounds(timeline.to_seconds(segments.bounds - 0.5).clip(0, timeline.duration_seconds))


def in_snippets(segments: Segments, timeline: Timeline) -> Segments:
    """Rounded to two decimals, as the authors do. Outside proposals may overrun the video, within reason."""
    bounds = np.round(timeline.to_grid(segments.bounds) + 0.5, 2)
    return segments.with_bounds(bounds.clip(-timeline.snippets, 2 * timeline.snippets))


def _dropped_levels(rate: float) -> int:
    return min(round(rate * DROPOUT_LEVELS), DROPOUT_LEVELS - 1)

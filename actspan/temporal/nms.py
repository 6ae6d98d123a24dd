"""Gaussian Soft-NMS, with boundary voting."""

import heapq

import numpy as np

from actspan.temporal.segments import Segments, overlap_ranges, tiou


def soft_nms(
    candidates: Segments,
    *,
    sigma: float,
    min_score: float,
    max_count: int,
    per_class: bool = True,
    voting_tiou: float | None = None,
) -> Segments:
    """Emits the best segment, decays those that it overlaps, and repeats. The result is ranked.

    Scores only fall, so one pass over all classes that stops at `max_count` is exact.
    """
    groups = candidates.labels if per_class else np.zeros_like(candidates.labels)
    order, first, stop = overlap_ranges(groups, candidates.bounds, groups, candidates.bounds)
    pool, first, stop = candidates[order], first[order], stop[order]
    scores = pool.scores.copy()
    queue = list(zip((-scores).tolist(), range(len(pool)), strict=True))
    heapq.heapify(queue)

    kept: list[int] = []
    kept_bounds, kept_scores = [], []
    while queue and len(kept) < max_count:
        queued_score, best = heapq.heappop(queue)
        score = scores.item(best)
        if score < min_score:
            continue
        if score < -queued_score:  # It has decayed since it was queued.
            heapq.heappush(queue, (-score, best))
            continue
        near = slice(first[best], stop[best])
        overlaps = tiou(pool.bounds[best], pool.bounds[near])
        scores[near] *= np.exp(-(overlaps**2) / sigma)
        bounds = pool.bounds[best]
        if voting_tiou is not None:
            votes = pool.scores[near] * overlaps * (overlaps >= voting_tiou)
            bounds = votes @ pool.bounds[near] / votes.sum()
        kept.append(best)
        kept_bounds.append(bounds)
        kept_scores.append(score)
    return Segments.of(kept_bounds, pool.labels[kept], kept_scores)

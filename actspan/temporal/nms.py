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

    One pass serves all classes, and stops at `max_count`. A negative score decays upwards, towards zero.
    """
    groups = candidates.labels if per_class else np.zeros_like(candidates.labels)
    order = np.lexsort((candidates.bounds[:, 0], groups))  # Queries that come in order are far quicker.
    pool, groups = candidates[order], groups[order]
    _, first, stop = overlap_ranges(groups, pool.bounds, groups, pool.bounds)
    scores = pool.scores.copy()
    queue = list(zip((-scores).tolist(), range(len(pool)), strict=True))
    heapq.heapify(queue)

    kept: list[int] = []
    kept_bounds, kept_scores = [], []
    while queue and len(kept) < max_count:
        queued_score, best = heapq.heappop(queue)
        score = scores.item(best)
        if not score >= min_score:  # NaN marks those already emitted.
            continue
        if score < -queued_score:  # It has decayed since it was queued.
            heapq.heappush(queue, (-score, best))
            continue
        near = slice(first[best], stop[best])
        overlaps = tiou(pool.bounds[best], pool.bounds[near])
        scores[near] *= np.exp(-(overlaps**2) / sigma)
        scores[best] = np.nan
        if min_score < 0:  # What has risen must not wait at its old place in the queue.
            for risen in (first[best] + np.flatnonzero((overlaps > 0) & (scores[near] < 0))).tolist():
                heapq.heappush(queue, (-scores.item(risen), risen))
        bounds = pool.bounds[best]
        if voting_tiou is not None:
            votes = pool.scores[near] * overlaps * (overlaps >= voting_tiou)
            bounds = votes @ pool.bounds[near] / votes.sum()
        kept.append(best)
        kept_bounds.append(bounds)
        kept_scores.append(score)
    return Segments.of(kept_bounds, pool.labels[kept], kept_scores).ranked()

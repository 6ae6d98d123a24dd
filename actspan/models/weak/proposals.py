"""Proposals from a video's attention, and their outer-inner scores."""

import numpy as np

ACTION_THRESHOLDS = np.linspace(0.1, 0.9, 10)
BACKGROUND_THRESHOLDS = np.array([0.3, 0.5, 0.7])
OUTER_SHARE = 0.25


def action_proposals(attention: np.ndarray) -> np.ndarray:
    return _runs(attention > ACTION_THRESHOLDS[:, None])


def background_proposals(attention: np.ndarray) -> np.ndarray:
    return _runs(attention < BACKGROUND_THRESHOLDS[:, None])


def outer_inner_scores(activations: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """[proposals, classes]: the mean activation [snippets, classes] inside, less that just outside."""
    totals = np.pad(activations.cumsum(0, dtype=np.float64), ((1, 0), (0, 0)))
    starts, stops = bounds.T
    lengths = stops - starts
    outer_starts = np.floor(starts - OUTER_SHARE * lengths).clip(0).astype(np.int64)
    outer_stops = np.floor(stops + OUTER_SHARE * lengths).clip(max=len(activations)).astype(np.int64)
    inner = totals[stops] - totals[starts]
    outer = totals[outer_stops] - totals[outer_starts] - inner
    return inner / lengths[:, None] - outer / (outer_stops - outer_starts - lengths).clip(1)[:, None]


def _runs(passing: np.ndarray) -> np.ndarray:
    """[proposals, 2]: the maximal runs in each row of `passing` [thresholds, snippets]. Repeats stay."""
    return np.nonzero(np.diff(passing, prepend=False, append=False))[1].reshape(-1, 2)

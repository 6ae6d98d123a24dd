"""SCFE up to its first weight: RoIAlign over a proposal and its surroundings, and each region's maximum."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from actspan.temporal.segments import positions_within, starts_of

REGION_BINS = (2, 8, 2)
BINS = sum(REGION_BINS)
EXTENSION_SHARE = 0.25
PROPOSALS_AT_ONCE = 256


def proposal_features(rows: np.ndarray, bounds: np.ndarray, kind: str, dtype: torch.dtype) -> Tensor:
    """[proposals, `feature_width`], from a video's `rows` [snippets, width]. Beyond its ends they are 0."""
    table = torch.from_numpy(np.concatenate([rows, np.zeros((1, rows.shape[1]), np.float32)]))
    features = torch.empty(len(bounds), feature_width(kind, rows.shape[1]), dtype=dtype)
    for first in range(0, len(bounds), PROPOSALS_AT_ONCE):
        part = slice(first, first + PROPOSALS_AT_ONCE)
        taps, bin_starts, weights = map(torch.from_numpy, _taps(bounds[part], len(rows)))
        bins = functional.embedding_bag(taps, table, bin_starts, mode="sum", per_sample_weights=weights)
        left, inner, right = (own.amax(1) for own in bins.unflatten(0, (-1, BINS)).split(REGION_BINS, 1))
        if kind == "contrast":
            left, right = inner - left, inner - right
        features[part] = inner if kind == "inner" else torch.cat([left, inner, right], dim=1)
    return features


def feature_width(kind: str, width: int) -> int:
    return width if kind == "inner" else len(REGION_BINS) * width


def _taps(bounds: np.ndarray, snippets: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bin as a weighted sum of rows: the rows, where each bin's begin, and the weights."""
    lengths = bounds[:, 1] - bounds[:, 0]
    bin_lengths = np.maximum((1 + 2 * EXTENSION_SHARE) * lengths, 1) / BINS
    starts = bounds[:, 0] - EXTENSION_SHARE * lengths - 0.5
    bin_starts = starts[:, None] + np.arange(BINS) * bin_lengths[:, None]
    samples = np.repeat(np.ceil(bin_lengths - 1e-9).astype(np.int64), BINS)
    bins = np.repeat(np.arange(len(samples)), samples)
    positions = (
        bin_starts.ravel()[bins]
        + (positions_within(samples) + 0.5) / samples[bins] * bin_lengths[bins // BINS]
    )
    rows = np.floor(positions).astype(np.int64)[:, None] + [0, 1]
    weights = (1 - np.abs(positions[:, None] - rows)) / samples[bins, None]
    rows[(rows < 0) | (rows >= snippets)] = snippets
    return rows.ravel(), 2 * starts_of(samples), weights.ravel().astype(np.float32)

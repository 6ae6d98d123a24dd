"""Filler rows, which round a batch up to one of a small set of sizes. Real rows never read them.

Kernels are generated and cached per shape, and on a small model that costs as much as running them.
"""

import numpy as np
import torch
from torch import Tensor

BLOCK_ROWS = 32
SIZES_PER_DOUBLING = 16
MIN_STEADY_ROWS, STEADY_SIZES_PER_DOUBLING = 512, 4


def rounded_rows(rows: int) -> int:
    unit = max(BLOCK_ROWS, 2 ** int(rows).bit_length() // (2 * SIZES_PER_DOUBLING))
    return max(1, -(-int(rows) // unit)) * unit


def steady_rows(rows: int) -> int:
    """One of far fewer sizes, for a GPU: there rows are cheap, and each size has a CUDA graph of its own."""
    unit = max(MIN_STEADY_ROWS, 2 ** int(rows).bit_length() // (2 * STEADY_SIZES_PER_DOUBLING))
    return max(1, -(-int(rows) // unit)) * unit


def filler_rows(rows: int, at_least: int = 0) -> int:
    return rounded_rows(max(rows, at_least)) - rows


def with_filler(rows: np.ndarray, filler: int = 0, at_least: int = 0) -> Tensor:
    return torch.from_numpy(np.append(rows, np.full(filler_rows(len(rows), at_least), filler)))


def joined(parts: list[np.ndarray], width: int, filled: bool = True, at_least: int = 0) -> np.ndarray:
    """Arrays [rows, width] end to end, then the filler. Float16 stays float16."""
    filler = filler_rows(sum(map(len, parts)), at_least) if filled else 0
    return np.concatenate([*parts, np.zeros((filler, width), np.float16)])

"""Filler rows, which round a batch up to one of a small set of sizes. Real rows never read them.

Kernels are generated and cached per shape, and on a small model that costs as much as running them.
"""

import numpy as np
import torch
from torch import Tensor

BLOCK_ROWS = 32
SIZES_PER_DOUBLING = 16


def rounded_rows(rows: int) -> int:
    unit = max(BLOCK_ROWS, 2 ** int(rows).bit_length() // (2 * SIZES_PER_DOUBLING))
    return max(1, -(-int(rows) // unit)) * unit


def with_filler(rows: np.ndarray, filler: int = 0) -> Tensor:
    return torch.from_numpy(np.append(rows, np.full(rounded_rows(len(rows)) - len(rows), filler)))


def joined(parts: list[np.ndarray], width: int, filled: bool = True) -> np.ndarray:
    """Arrays [rows, width] end to end, then the filler. Float16 stays float16."""
    rows = sum(map(len, parts))
    return np.concatenate([*parts, np.zeros((rounded_rows(rows) - rows if filled else 0, width), np.float16)])

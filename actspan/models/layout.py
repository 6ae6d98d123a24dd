"""Where each row lives in a batch without padding.

A batch is its sequences' rows end to end. A few filler rows at the end round the total up to one of
a small set of sizes, because kernels are generated and cached per shape. Real rows never read them.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actspan.models.config import ModelConfig
from actspan.temporal.segments import positions_within, starts_of

BLOCK_ROWS = 32
SIZES_PER_DOUBLING = 16


class Spacing(NamedTuple):
    """Sets sequences apart, each between a left and a right edge slot, for a kernel of 3 to slide over."""

    slots: int
    stride: int
    row_slots: Tensor  # [rows]; filler goes to the last slot
    left_slots: Tensor  # [sequences]
    right_slots: Tensor  # [sequences]
    outputs: Tensor  # [output rows]: the kernel position that gives each


class Band(NamedTuple):
    """For each block of queries, the nearby keys, and which of them each query may see."""

    key_rows: Tensor  # [blocks * keys]
    hidden: Tensor  # [blocks, 1, BLOCK_ROWS, keys] bool


class Level(NamedTuple):
    spacing: Spacing  # from the level below; level 0 has stride 1
    band: Band
    videos: Tensor  # [rows]: each row's video; filler has the last index


class Pyramid(NamedTuple):
    levels: tuple[Level, ...]
    positions: Tensor  # [level 0's rows]: each row's place in its video
    head_spacing: Spacing  # over all levels' rows, end to end
    points: Tensor  # [points]: the real rows among those, by level and then video
    point_levels: Tensor  # [points]


def rounded_rows(rows: int) -> int:
    unit = max(BLOCK_ROWS, 2 ** int(rows).bit_length() // (2 * SIZES_PER_DOUBLING))
    return max(1, -(-int(rows) // unit)) * unit


def level_lengths(lengths: np.ndarray, levels: int) -> np.ndarray:
    """[levels, videos]. Each level keeps the even positions of the one below."""
    return -(-lengths[None] // 2 ** np.arange(levels)[:, None])


def band(lengths: np.ndarray, radius: int) -> Band:
    """Each row sees the rows of its own sequence that are at most `radius` away."""
    sequences = _sequence_of_rows(lengths)
    queries = np.arange(len(sequences)).reshape(-1, BLOCK_ROWS, 1)
    reach = np.arange(-radius, BLOCK_ROWS + radius)
    keys = queries[:, :1] + reach  # [blocks, 1, keys]
    key_rows = keys.clip(0, len(sequences) - 1)
    too_far = np.abs(reach - np.arange(BLOCK_ROWS)[:, None]) > radius
    hidden = too_far | (keys != key_rows) | (sequences[queries] != sequences[key_rows])
    return Band(torch.from_numpy(key_rows.ravel()), torch.from_numpy(hidden[:, None]))


def pyramid(lengths: np.ndarray, config: ModelConfig) -> Pyramid:
    all_lengths = level_lengths(lengths, config.levels)
    row_videos = [_sequence_of_rows(level) for level in all_lengths]
    real = [videos < len(lengths) for videos in row_videos]
    levels = []
    for level, own_lengths in enumerate(all_lengths):
        below = max(level - 1, 0)
        radius = config.window // 2
        if config.global_top_level and level == config.levels - 1:
            radius = int(own_lengths.max(initial=1)) - 1
        spacing = _spacing(all_lengths[below], 2 if level else 1, real[below], real[level])
        levels.append(Level(spacing, band(own_lengths, radius), torch.from_numpy(row_videos[level])))
    all_real = np.concatenate(real)
    return Pyramid(
        tuple(levels),
        _filled(positions_within(lengths), real[0], 0),
        _spacing(all_lengths.ravel(), 1, all_real, all_real),
        torch.from_numpy(np.flatnonzero(all_real)),
        torch.from_numpy(np.repeat(np.arange(config.levels), all_lengths.sum(1))),
    )


def _sequence_of_rows(lengths: np.ndarray) -> np.ndarray:
    filler = rounded_rows(lengths.sum()) - lengths.sum()
    return np.repeat(np.arange(len(lengths) + 1), np.append(lengths, filler))


def _spacing(lengths: np.ndarray, stride: int, real_inputs: np.ndarray, real_outputs: np.ndarray) -> Spacing:
    widths = -(-(lengths + 2) // stride) * stride  # so that each sequence starts on the stride
    left_slots = starts_of(widths)
    slots = rounded_rows(widths.sum() + 1)
    output_lengths = -(-lengths // stride)
    return Spacing(
        slots,
        stride,
        _filled(np.repeat(left_slots + 1, lengths) + positions_within(lengths), real_inputs, slots - 1),
        torch.from_numpy(left_slots),
        torch.from_numpy(left_slots + 1 + lengths),
        _filled(
            np.repeat(left_slots // stride, output_lengths) + positions_within(output_lengths),
            real_outputs,
            0,
        ),
    )


def _filled(values: np.ndarray, real: np.ndarray, filler: int) -> Tensor:
    rows = np.full(len(real), filler, dtype=np.int64)
    rows[real] = values
    return torch.from_numpy(rows)

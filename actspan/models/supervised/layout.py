"""Where each row lives in a batch without padding: its sequences' rows end to end, then filler."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actspan.models.rows import BLOCK_ROWS, rounded_rows, with_filler
from actspan.models.supervised.config import ModelConfig
from actspan.temporal.segments import positions_within, starts_of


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


class HeadRows(NamedTuple):
    """The stretches of the pyramid that a head reads. Points are ordered by level, then by video."""

    rows: Tensor  # [head rows]: which of all levels' rows, end to end
    spacing: Spacing
    sequence_levels: Tensor  # [stretches]
    points: Tensor  # [points]: the head rows whose outputs are wanted
    point_levels: Tensor  # [points]


class Pyramid(NamedTuple):
    levels: tuple[Level, ...]
    positions: Tensor  # [level 0's rows]: each row's place in its video
    classified: HeadRows
    regressed: HeadRows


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


def pyramid(lengths: np.ndarray, config: ModelConfig, regressed_points: np.ndarray | None = None) -> Pyramid:
    """Training needs offsets at few points. Naming them spares the regression head nearly all its work."""
    all_lengths = level_lengths(lengths, config.levels)
    levels = []
    for level, own_lengths in enumerate(all_lengths):
        radius = config.window // 2
        if config.global_top_level and level == config.levels - 1:
            radius = int(own_lengths.max(initial=1)) - 1
        spacing = _spacing(all_lengths[max(level - 1, 0)], stride=2 if level else 1)
        levels.append(
            Level(spacing, band(own_lengths, radius), torch.from_numpy(_sequence_of_rows(own_lengths)))
        )
    classified = _head_rows(all_lengths, np.arange(all_lengths.sum()), reach=0)
    regressed = classified
    if regressed_points is not None:
        regressed = _head_rows(all_lengths, regressed_points, reach=config.head_convolutions)
    return Pyramid(tuple(levels), with_filler(positions_within(lengths)), classified, regressed)


def _head_rows(all_lengths: np.ndarray, points: np.ndarray, reach: int) -> HeadRows:
    """A stretch cut from the middle of a video is wrong at its ends, but not `reach` rows further in."""
    level_sizes = all_lengths.sum(1)
    sequence_of_point = np.repeat(np.arange(all_lengths.size), all_lengths.ravel())
    level_of_point = np.repeat(np.arange(len(all_lengths)), level_sizes)
    is_read = np.zeros(level_sizes.sum(), bool)
    is_read[(points[:, None] + np.arange(-reach, reach + 1)).clip(0, len(is_read) - 1)] = True
    read = np.flatnonzero(is_read)
    firsts = np.flatnonzero(
        (np.diff(read, prepend=-2) > 1) | (np.diff(sequence_of_point[read], prepend=-1) > 0)
    )
    filler_before = starts_of(np.array([rounded_rows(size) - size for size in level_sizes]))
    return HeadRows(
        with_filler(read + filler_before[level_of_point[read]]),
        _spacing(np.diff(firsts, append=len(read)), stride=1),
        torch.from_numpy(level_of_point[read[firsts]]),
        torch.from_numpy(np.searchsorted(read, points)),
        torch.from_numpy(level_of_point[points]),
    )


def _sequence_of_rows(lengths: np.ndarray) -> np.ndarray:
    return with_filler(np.repeat(np.arange(len(lengths)), lengths), len(lengths)).numpy()


def _spacing(lengths: np.ndarray, stride: int) -> Spacing:
    widths = -(-(lengths + 2) // stride) * stride  # so that each sequence starts on the stride
    left_slots = starts_of(widths)
    slots = rounded_rows(widths.sum() + 1) + stride - 1  # The fast kernels need the last window to fit.
    output_lengths = -(-lengths // stride)
    return Spacing(
        slots,
        stride,
        with_filler(np.repeat(left_slots + 1, lengths) + positions_within(lengths), slots - 1),
        torch.from_numpy(left_slots),
        torch.from_numpy(left_slots + 1 + lengths),
        with_filler(np.repeat(left_slots // stride, output_lengths) + positions_within(output_lengths)),
    )

"""Where each row lives in a batch without padding: its sequences' rows end to end, then filler."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actspan.models.rows import BLOCK_ROWS, filler_rows, rounded_rows, with_filler
from actspan.models.supervised.config import ModelConfig
from actspan.temporal.segments import positions_within, starts_of


class Spacing(NamedTuple):
    """Sets sequences apart, each between a left and a right edge slot, for a kernel of 3 to slide over."""

    stride: int
    slot_rows: Tensor  # [slots]: the row in each; any, in an edge slot or one that no output reads
    row_slots: Tensor  # [rows]; filler goes to the last slot
    left_slots: Tensor  # [sequences]
    right_slots: Tensor  # [sequences]
    outputs: Tensor  # [output rows]: the first slot that each reads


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


def band(lengths: np.ndarray, radius: int, at_least: int = 0) -> Band:
    """Each row sees the rows of its own sequence that are at most `radius` away."""
    sequences = _sequence_of_rows(lengths, at_least)
    queries = np.arange(len(sequences)).reshape(-1, BLOCK_ROWS, 1)
    reach = np.arange(-radius, BLOCK_ROWS + radius)
    keys = queries[:, :1] + reach  # [blocks, 1, keys]
    key_rows = keys.clip(0, len(sequences) - 1)
    too_far = np.abs(reach - np.arange(BLOCK_ROWS)[:, None]) > radius
    hidden = too_far | (keys != key_rows) | (sequences[queries] != sequences[key_rows])
    return Band(torch.from_numpy(key_rows.ravel()), torch.from_numpy(hidden[:, None]))


def pyramid(
    lengths: np.ndarray, config: ModelConfig, regressed_points: np.ndarray | None = None, capacity: int = 0
) -> Pyramid:
    """Training needs offsets at few points. Naming them spares the regression head nearly all its work.

    Given a `capacity` in rows, every shape depends on that and on the number of videos alone. Both heads then
    give every point, followed by filler.
    """
    all_lengths = level_lengths(lengths, config.levels)
    most_rows = [
        capacity and (capacity >> level) + len(lengths) * bool(level) for level in range(config.levels)
    ]
    levels = []
    for level, own_lengths in enumerate(all_lengths):
        radius, below, most = config.window // 2, max(level - 1, 0), most_rows[level]
        if config.global_top_level and level == config.levels - 1:
            radius = int(own_lengths.max(initial=1)) - 1
        spacing = _spacing(all_lengths[below], 2 if level else 1, most_rows[below], most)
        videos = torch.from_numpy(_sequence_of_rows(own_lengths, most))
        levels.append(Level(spacing, band(own_lengths, radius, most), videos))
    classified = regressed = _head_rows(all_lengths, np.arange(all_lengths.sum()), 0, most_rows)
    if regressed_points is not None and not capacity:
        regressed = _head_rows(all_lengths, regressed_points, config.head_convolutions, most_rows)
    return Pyramid(tuple(levels), with_filler(positions_within(lengths), 0, capacity), classified, regressed)


def _head_rows(all_lengths: np.ndarray, points: np.ndarray, reach: int, most_rows: list[int]) -> HeadRows:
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
    filler_before, most = starts_of(np.array(list(map(filler_rows, level_sizes, most_rows)))), sum(most_rows)
    points = np.pad(points, (0, max(0, most - len(points))))
    return HeadRows(
        with_filler(read + filler_before[level_of_point[read]], 0, most),
        _spacing(np.diff(firsts, append=len(read)), 1, most, most),
        torch.from_numpy(level_of_point[read[firsts]]),
        torch.from_numpy(np.searchsorted(read, points)),
        torch.from_numpy(level_of_point[points]),
    )


def _sequence_of_rows(lengths: np.ndarray, at_least: int) -> np.ndarray:
    return with_filler(np.repeat(np.arange(len(lengths)), lengths), len(lengths), at_least).numpy()


def _spacing(lengths: np.ndarray, stride: int, most_rows: int, most_outputs: int) -> Spacing:
    widths = -(-(lengths + 2) // stride) * stride  # so that each sequence starts on the stride
    left_slots = starts_of(widths)
    used_slots = most_rows + (1 + stride) * len(lengths) if most_rows else widths.sum()
    slots = rounded_rows(used_slots + 1)
    output_lengths = -(-lengths // stride)
    outputs = np.repeat(left_slots, output_lengths) + stride * positions_within(output_lengths)
    row_slots = np.repeat(left_slots + 1, lengths) + positions_within(lengths)
    slot_rows = np.zeros(slots, np.int64)
    slot_rows[row_slots] = np.arange(len(row_slots))
    return Spacing(
        stride,
        torch.from_numpy(slot_rows),
        with_filler(row_slots, slots - 1, most_rows),
        torch.from_numpy(left_slots),
        torch.from_numpy(left_slots + 1 + lengths),
        with_filler(outputs, 0, most_outputs),
    )

"""PETAL's subject-aware spatial attention, SA-SAM (Liu et al., Eq. 1-2), on the subjects present.

A snippet is a short sequence of rows: its group token, then its subjects.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from actspan.models.layers import FeedForward, Linear, Norm
from actspan.models.rows import rounded_rows, steady_rows, with_filler
from actspan.models.supervised import layout
from actspan.models.supervised.ragged import banded_attention
from actspan.temporal.segments import positions_within, starts_of

CHANNELS_PER_HEAD = 64


class SubjectRows(NamedTuple):
    tokens: Tensor  # [token rows, width]
    band: layout.Band
    group_rows: Tensor  # [rows]: where each snippet's group token is


def subject_rows(
    scenes: np.ndarray, counts: np.ndarray, tokens: np.ndarray, max_subjects: int, capacity: int = 0
) -> SubjectRows:
    """Interleaves scenes [snippets, width] with their `counts` of subject tokens [subjects, width]."""
    lengths = counts + 1
    most_tokens = capacity and steady_rows(lengths.sum())
    rows = np.zeros(
        (rounded_rows(most_tokens or lengths.sum()), scenes.shape[1]), np.result_type(scenes, tokens)
    )
    rows[starts_of(lengths)] = scenes
    rows[np.flatnonzero(positions_within(lengths))] = tokens
    return SubjectRows(
        torch.from_numpy(rows),
        layout.band(lengths, max_subjects, most_tokens),
        with_filler(starts_of(lengths), 0, capacity),
    )


class SubjectLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(
            count for count in range(1, max(1, width // CHANNELS_PER_HEAD) + 1) if width % count == 0
        )
        self.attention_norm = Norm(width)
        self.queries_keys_values = Linear(width, 3 * width)
        self.output = Linear(width, width)
        self.feed_forward_norm = Norm(width)
        self.feed_forward = FeedForward(width)

    def forward(
        self, rows: Tensor, band: layout.Band, kept_rows: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        queries, keys, values = self.queries_keys_values(self.attention_norm(rows, dtype)).chunk(3, dim=1)
        attended = banded_attention(queries, keys, values, band, self.heads)
        if kept_rows is not None:
            rows, attended = rows.index_select(0, kept_rows), attended.index_select(0, kept_rows)
        rows = rows + self.output(attended)
        return rows + self.feed_forward(self.feed_forward_norm(rows, dtype))


class SubjectAttention(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.projection = Linear(inputs, width) if width != inputs else None
        self.layers = nn.ModuleList(SubjectLayer(width) for _ in range(depth))

    def forward(self, subjects: SubjectRows, dtype: torch.dtype) -> Tensor:
        """Returns the group tokens, [rows, width]."""
        rows = subjects.tokens
        if self.projection is not None:
            rows = self.projection(rows.to(dtype))
        rows = rows.float()
        for layer in self.layers:
            # Nothing reads the subjects after the last layer's attention.
            rows = layer(
                rows, subjects.band, subjects.group_rows if layer is self.layers[-1] else None, dtype
            )
        return rows.to(dtype)

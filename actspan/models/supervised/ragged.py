"""Convolution, pooling and attention over sequences that lie end to end, as rows [rows, channels]."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from actspan.models.layers import as_image, convolution, uniform_weight
from actspan.models.rows import BLOCK_ROWS
from actspan.models.supervised.layout import Band, Spacing


class Convolution(nn.Module):
    """Kernel 3, from `spread` slots back to rows."""

    def __init__(self, inputs: int, outputs: int, bias: float | None = None) -> None:
        super().__init__()
        self.weight = uniform_weight(outputs, 3, inputs, fan_in=3 * inputs)
        self.bias = None if bias is None else nn.Parameter(torch.full((outputs,), bias))

    def forward(self, slots: Tensor, spacing: Spacing) -> Tensor:
        return convolve(slots, spacing, self.weight, self.bias)


def spread(rows: Tensor, spacing: Spacing, right_edge: Tensor | None = None, left_edge: float = 0) -> Tensor:
    """[slots, channels], with the edges beside each sequence. `right_edge` is zero, a row, or a row each."""
    edges = rows.new_zeros(()) if right_edge is None else right_edge.to(rows.dtype)
    return _Spread.apply(rows, edges.expand(len(spacing.right_slots), rows.shape[1]), left_edge, spacing)


class _Spread(torch.autograd.Function):
    """Each row has one slot, so both passes can gather. A scatter takes five times as long."""

    @staticmethod
    def forward(
        context: Any, rows: Tensor, right_edges: Tensor, left_edge: float, spacing: Spacing
    ) -> Tensor:
        context.spacing = spacing
        slots = rows.index_select(0, spacing.slot_rows).index_fill_(0, spacing.left_slots, left_edge)
        return slots.index_copy_(0, spacing.right_slots, right_edges)

    @staticmethod
    def backward(context: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        spacing = context.spacing
        return (
            given.index_select(0, spacing.row_slots),
            given.index_select(0, spacing.right_slots),
            None,
            None,
        )


def convolve(slots: Tensor, spacing: Spacing, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`weight` is [outputs, 3, inputs], or [channels, 3, 1] for a depthwise convolution."""
    bias = None if bias is None else bias.to(slots.dtype)
    # Every position is computed: with a stride, the CPU's backward kernel is 50 times slower.
    return convolution(slots[None], weight.to(slots.dtype), bias).squeeze(0).index_select(0, spacing.outputs)


def max_pool(rows: Tensor, spacing: Spacing, sees_zero_at_right: bool) -> Tensor:
    slots = spread(rows, spacing, None if sees_zero_at_right else rows.new_full((), -torch.inf), -torch.inf)
    image = functional.max_pool2d(as_image(slots[None]), (1, 3), (1, spacing.stride))
    return image.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, spacing.outputs // spacing.stride)


def banded_attention(queries: Tensor, keys: Tensor, values: Tensor, band: Band, heads: int) -> Tensor:
    """Multi-head attention among the rows that `band` allows. All tensors are [rows, width]."""
    rows, width = queries.shape

    def by_head(blocked: Tensor) -> Tensor:  # [blocks, heads, rows of a block, width / heads]
        return blocked.view(rows // BLOCK_ROWS, -1, heads, width // heads).transpose(1, 2).contiguous()

    blocks = (
        by_head(queries),
        by_head(keys.index_select(0, band.key_rows)),
        by_head(values.index_select(0, band.key_rows)),
    )
    attend = fused_attention if queries.is_cuda else plain_attention
    return attend(*blocks, band.hidden).transpose(1, 2).reshape(rows, width)


def fused_attention(queries: Tensor, keys: Tensor, values: Tensor, hidden: Tensor) -> Tensor:
    # cuDNN's kernel, the default on recent GPUs, is compiled anew for each shape.
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return functional.scaled_dot_product_attention(queries, keys, values, ~hidden)


def plain_attention(queries: Tensor, keys: Tensor, values: Tensor, hidden: Tensor) -> Tensor:
    """On blocks this small, it beats the CPU's fused kernel fourfold."""
    scores = queries @ keys.mT * queries.shape[-1] ** -0.5
    return scores.masked_fill(hidden, -torch.inf).softmax(-1) @ values

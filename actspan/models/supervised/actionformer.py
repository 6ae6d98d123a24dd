"""ActionFormer (Zhang, Wu and Li, 2022): in PETAL's terms, the H-TAM pyramid and its heads.

The authors' code pads each video, and its layers read the first padded row. So that their weights
give their outputs, every convolution here is told what that row would have held: the `right_edge`.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from actspan.models.layers import FeedForward, Linear, Norm, linear, uniform_weight
from actspan.models.supervised import ragged
from actspan.models.supervised.config import ModelConfig
from actspan.models.supervised.layout import HeadRows, Level, Pyramid, Spacing
from actspan.models.supervised.ragged import Convolution, spread

STEM_BLOCKS = 2
INITIAL_BRANCH_SCALE = 1e-4
INITIAL_CLASS_PROBABILITY = 0.01


class PointOutputs(NamedTuple):
    logits: Tensor  # [points, classes]
    offsets: Tensor  # [regressed points, 2]: to start and end, in strides of the point's level


class ConvolutionStack(nn.Module):
    """Convolution, norm and ReLU, repeated. Returns the rows and their right edge."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(Convolution(width if i else inputs, width) for i in range(depth))
        self.norms = nn.ModuleList(Norm(width) for _ in range(depth))

    def forward(
        self, rows: Tensor, spacing: Spacing, edge: Tensor | None, padded: bool
    ) -> tuple[Tensor, Tensor | None]:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            rows = norm(convolution(spread(rows, spacing, edge), spacing), rows.dtype).relu_()
            edge = norm.get_parameter("bias").relu() if padded else None
        return rows, edge


class TemporalAttention(nn.Module):
    """Queries, keys and values each have a depthwise convolution, a norm and a linear map.

    Their parameters are stacked in that order, since DeepSpeed's cost per step grows with their number.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.depthwise_weight = uniform_weight(3, width, 3, 1, fan_in=3)
        self.norm_gain = nn.Parameter(torch.ones(3, width))
        self.norm_bias = nn.Parameter(torch.zeros(3, width))
        self.weight = uniform_weight(3, width, width, fan_in=width)
        self.bias = nn.Parameter(torch.zeros(3, width))
        self.output = Linear(width, width)

    def forward(self, slots: Tensor, level: Level) -> Tensor:
        dtype = slots.dtype
        stacked = (
            self.depthwise_weight,
            self.norm_gain,
            self.norm_bias,
            self.weight.to(dtype),
            self.bias.to(dtype),
        )
        projected = []
        for depthwise, norm_gain, norm_bias, weight, bias in zip(*stacked, strict=True):
            rows = ragged.convolve(slots, level.spacing, depthwise).float()
            rows = nn.functional.layer_norm(rows, norm_gain.shape, norm_gain, norm_bias).to(dtype)
            projected.append(linear(rows, weight, bias))
        queries, keys, values = projected
        return self.output(ragged.banded_attention(queries, keys, values, level.band, self.heads))


class Block(nn.Module):
    """A transformer block that halves each video if its level's stride is 2.

    The residual stream stays in float32: the branches start 10,000 times smaller than it.
    """

    def __init__(self, width: int, heads: int, padded: bool) -> None:
        super().__init__()
        self.padded = padded
        self.attention_norm = Norm(width)
        self.attention = TemporalAttention(width, heads)
        self.feed_forward_norm = Norm(width)
        self.feed_forward = FeedForward(width)
        self.branch_scales = nn.Parameter(torch.full((2, width), INITIAL_BRANCH_SCALE))

    def forward(
        self, rows: Tensor, level: Level, edge: Tensor | None, survival: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        """`survival` is [2, videos + 1]: drop path's factor for each branch and video."""

        def add(skip: Tensor, branch: Tensor, index: int) -> Tensor:
            if survival is not None:
                branch = branch * survival[index, level.videos, None]
            return torch.addcmul(skip, branch.float(), self.branch_scales[index])

        normed = self.attention_norm(rows, dtype)
        if self.padded:
            edge = self.attention_norm.bias if edge is None else self.attention_norm(edge)
        attended = self.attention(spread(normed, level.spacing, edge), level)
        if level.spacing.stride > 1:
            rows = ragged.max_pool(rows, level.spacing, sees_zero_at_right=self.padded)
        rows = add(rows, attended, 0)
        return add(rows, self.feed_forward(self.feed_forward_norm(rows, dtype)), 1)


class Head(nn.Module):
    """A tower that runs once over all levels."""

    def __init__(self, config: ModelConfig, outputs: int, bias: float) -> None:
        super().__init__()
        self.tower = ConvolutionStack(config.width, config.width, config.head_convolutions - 1)
        self.output = Convolution(config.width, outputs, bias)

    def forward(self, rows: Tensor, own: HeadRows, level_edges: Tensor | None) -> Tensor:
        edges = None if level_edges is None else level_edges.index_select(0, own.sequence_levels)
        rows, edges = self.tower(rows.index_select(0, own.rows), own.spacing, edges, padded=edges is not None)
        return self.output(spread(rows, own.spacing, edges), own.spacing).index_select(0, own.points).float()


class ActionFormer(nn.Module):
    def __init__(self, config: ModelConfig, inputs: int, classes: int) -> None:
        super().__init__()
        self.config = config
        self.padded = config.resize_to is None  # At a fixed length the authors' code pads nothing.
        self.embedding = ConvolutionStack(inputs, config.width, depth=2)
        self.blocks = nn.ModuleList(
            Block(config.width, config.heads, self.padded) for _ in range(block_count(config))
        )
        self.necks = nn.ModuleList(Norm(config.width) for _ in range(config.levels))
        prior = math.log(INITIAL_CLASS_PROBABILITY / (1 - INITIAL_CLASS_PROBABILITY))
        self.classifier = Head(config, classes, bias=prior)
        self.regressor = Head(config, 2, bias=0.0)
        self.level_scales = nn.Parameter(torch.ones(config.levels))

    def forward(self, features: Tensor, pyramid: Pyramid, survival: Tensor | None) -> PointOutputs:
        """`features` is [rows, inputs], in the dtype to compute in; `survival` [blocks, 2, videos + 1]."""
        dtype = features.dtype
        rows, edge = self.embedding(features, pyramid.levels[0].spacing, None, self.padded)
        rows = rows.float()
        if self.config.position_encoding:
            rows = rows + position_encoding(pyramid.positions, self.config.width)

        level_rows = []
        for index, block in enumerate(self.blocks):
            level = max(0, index - STEM_BLOCKS + 1)
            block_survival = None if survival is None else survival[index].to(dtype)
            rows, edge = block(rows, pyramid.levels[level], edge, block_survival, dtype), None
            if index >= STEM_BLOCKS - 1:
                level_rows.append(self.necks[level](rows, dtype))

        rows = torch.cat(level_rows)
        edges = torch.stack([neck.get_parameter("bias") for neck in self.necks]) if self.padded else None
        logits = self.classifier(rows, pyramid.classified, edges)
        scales = self.level_scales.index_select(0, pyramid.regressed.point_levels)
        offsets = self.regressor(rows, pyramid.regressed, edges) * scales[:, None]
        if self.config.revive_offsets:
            # Behind a plain ReLU, an edge that goes negative everywhere gets no gradient, and never returns.
            return PointOutputs(logits, offsets - offsets.detach().clamp(max=0))
        return PointOutputs(logits, offsets.relu())


def block_count(config: ModelConfig) -> int:
    return STEM_BLOCKS + config.levels - 1


def receptive_reach(config: ModelConfig) -> int:
    """The snippets to either side that can affect a point, rounded up to the top level's stride."""
    top_stride, radius = 2 ** (config.levels - 1), config.window // 2
    stem = 2 + STEM_BLOCKS * (1 + radius)
    pyramid = sum(2 ** (level - 1) + radius * 2**level for level in range(1, config.levels))
    return (-(-(stem + pyramid) // top_stride) + config.head_convolutions) * top_stride


def position_encoding(positions: Tensor, width: int) -> Tensor:
    """[rows, width]: sines on even channels, cosines on odd."""
    channels = torch.arange(width, device=positions.device)
    angles = positions[:, None] / 10000 ** (channels // 2 * 2 / width)
    return torch.where(channels % 2 == 0, angles.sin(), angles.cos()) / math.sqrt(width)

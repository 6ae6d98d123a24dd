"""P-MIL's network (Ren et al., 2023): for each stream, SCFE and three heads."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from actspan.models.layers import Linear, standardiser
from actspan.models.weak.config import PmilModelConfig
from actspan.models.weak.mil import dropout
from actspan.models.weak.pooling import feature_width


class PmilInputs(NamedTuple):
    features: tuple[Tensor, ...]  # by stream, [distinct proposals and filler, `feature_width`]
    distinct: Tensor  # [proposals and filler]: each one's row in `features`
    proposals: int
    kept: tuple[Tensor, ...] | None = None  # by stream, dropout's mask in training


class PmilOutputs(NamedTuple):
    logits: Tensor  # [streams, proposals, classes + 1]
    attention: Tensor  # [streams, proposals]
    completeness: Tensor  # [streams, proposals]


class ProposalBranch(nn.Module):
    def __init__(self, config: PmilModelConfig, inputs: int, classes: int) -> None:
        super().__init__()
        self.config = config
        width = branch_width(config, inputs)
        self.standardiser = standardiser(config.standardise, inputs)  # It acts before the pooling.
        self.fusion = Linear(feature_width(config.features, inputs), width)
        self.hidden = Linear(width, 3 * (width // 2))  # the three heads' first layers, in one product
        self.outputs = nn.ModuleList(Linear(width // 2, size) for size in (classes + 1, 1, 1))
        for layer in self.modules():
            if isinstance(layer, Linear):
                nn.Linear.reset_parameters(layer)  # Here the authors keep PyTorch's random biases.

    def forward(self, features: Tensor, distinct: Tensor, kept: Tensor | None) -> Tensor:
        """[proposals and filler, classes + 3]: logits for the classes, attention and completeness."""
        # Repeats share the product, and then each has its own dropout.
        fused = dropout(self.fusion(features).relu_().index_select(0, distinct), kept, self.config.dropout)
        hidden = self.hidden(fused).relu_().chunk(3, dim=1)
        return torch.cat([head(own) for head, own in zip(self.outputs, hidden, strict=True)], dim=1).float()


class PmilNetwork(nn.Module):
    def __init__(self, config: PmilModelConfig, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(ProposalBranch(config, width, classes) for width in widths)

    def forward(self, inputs: PmilInputs, dtype: torch.dtype = torch.float32) -> PmilOutputs:
        parts = zip(self.branches, inputs.features, inputs.kept or [None] * len(self.branches), strict=True)
        outputs = torch.stack([branch(own.to(dtype), inputs.distinct, kept) for branch, own, kept in parts])
        outputs = outputs[:, : inputs.proposals]
        return PmilOutputs(
            outputs[..., :-2].contiguous(), outputs[..., -2].sigmoid(), outputs[..., -1].sigmoid()
        )


def branch_width(config: PmilModelConfig, inputs: int) -> int:
    return config.width or max(2, inputs)

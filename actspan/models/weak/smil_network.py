"""The first stage's networks: CO2-Net (Hong et al., 2021), and P-MIL's paper's plain two-branch one.

Tensors are [videos, snippets, channels]. The videos of a batch have one length, so none is padded.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from actspan.models.layers import convolution, linear, standardiser
from actspan.models.weak.config import SmilModelConfig
from actspan.models.weak.mil import dropout

LEAK = 0.2

Drop = Callable[[Tensor], Tensor]


class DropoutSite(NamedTuple):
    width: int
    rate: float
    per_snippet: bool = True


class SmilInputs(NamedTuple):
    streams: tuple[Tensor, ...]
    kept: tuple[Tensor, ...] | None = None  # in training, a mask for each of the network's dropout sites


class SmilOutputs(NamedTuple):
    logits: Tensor  # [videos, snippets, classes + 1]
    attentions: Tensor  # [streams, videos, snippets]; the video's attention is their mean
    features: Tensor  # [videos, snippets, width]


class Temporal(nn.Module):
    """A convolution over time that keeps the length."""

    def __init__(self, inputs: int, outputs: int, kernel: int, fan_in: int | None = None) -> None:
        super().__init__()
        bound = (6 / (fan_in or inputs * kernel)) ** 0.5
        self.weight = nn.Parameter(torch.empty(outputs, kernel, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, values: Tensor) -> Tensor:
        weight, bias = self.weight.to(values.dtype), self.bias.to(values.dtype)
        if weight.shape[1] == 1:
            return linear(values, weight.squeeze(1), bias)
        return convolution(values, weight, bias, padding=weight.shape[1] // 2)


class AttentionUnit(nn.Module):
    def __init__(self, inputs: int, config: SmilModelConfig) -> None:
        super().__init__()
        self.first = Temporal(inputs, config.attention_width, 3)
        self.second = Temporal(config.attention_width, config.attention_width, 3)
        self.output = Temporal(config.attention_width, 1, 1)
        # CO2-Net drops the logit too. Without its guide loss, that lets attention die at no cost.
        logit_rate = config.attention_dropout if config.network == "co2" else 0.0
        self.sites = [
            DropoutSite(config.attention_width, config.attention_dropout),
            DropoutSite(1, logit_rate),
        ]

    def forward(self, values: Tensor, drop: Drop) -> Tensor:
        hidden = _activate(self.second(drop(_activate(self.first(values)))))
        return drop(self.output(hidden).float()).squeeze(-1).sigmoid()


class CrossModalFilter(nn.Module):
    """Gates a stream's channels by its own average and by the other stream's snippets."""

    def __init__(self, width: int, other_width: int, rate: float) -> None:
        super().__init__()
        # The authors' kernel is 3 long, but on a sequence of one only its centre sees data.
        self.overall = Temporal(width, width, 1, fan_in=3 * width)
        self.local = Temporal(other_width, width, 3)
        self.sites = [DropoutSite(width, rate, per_snippet=False), DropoutSite(width, rate)]

    def forward(self, own: Tensor, other: Tensor, drop: Drop) -> Tensor:
        overall = drop(_activate(self.overall(own.mean(1, keepdim=True))))
        return (overall * drop(_activate(self.local(other)))).sigmoid() * own


class SmilNetwork(nn.Module):
    """With one stream, CO2-Net's filter takes that stream as the other too."""

    def __init__(self, config: SmilModelConfig, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.config = config
        width, is_co2 = config.width or sum(widths), config.network == "co2"
        pairs = zip(widths, reversed(widths), strict=True) if is_co2 else ()
        filters = [CrossModalFilter(own, other, config.attention_dropout) for own, other in pairs]
        units = [AttentionUnit(own, config) for own in (widths if is_co2 else [sum(widths)])]
        self.standardisers = nn.ModuleList(standardiser(config.standardise, own) for own in widths)
        self.filters, self.attention_units = nn.ModuleList(filters), nn.ModuleList(units)
        self.fusion = Temporal(sum(widths), width, 1)
        self.hidden = Temporal(width, width, 3)
        self.classifier = Temporal(width, classes + 1, 1)
        # In the order in which `forward` reaches them.
        self.sites = [site for gate in filters for site in gate.sites]
        self.sites += [site for unit in units for site in unit.sites]
        self.sites += [DropoutSite(width, config.dropout)] * 3

    def forward(self, inputs: SmilInputs, dtype: torch.dtype = torch.float32) -> SmilOutputs:
        masks = zip(inputs.kept or [None] * len(self.sites), self.sites, strict=True)

        def drop(values: Tensor) -> Tensor:
            kept, site = next(masks)
            return dropout(values, kept, site.rate)

        streams = [
            scaled(rows).to(dtype) for scaled, rows in zip(self.standardisers, inputs.streams, strict=True)
        ]
        if self.filters:
            streams = [
                gate(own, other, drop)
                for gate, own, other in zip(self.filters, streams, streams[::-1], strict=True)
            ]
        joined = torch.cat(streams, dim=-1)
        attended = zip(self.attention_units, streams if self.filters else [joined], strict=True)
        attentions = torch.stack([unit(values, drop) for unit, values in attended])
        features = drop(_activate(self.fusion(joined)))
        logits = self.classifier(drop(_activate(self.hidden(drop(features))))).float()
        return SmilOutputs(self._smooth(logits.mT).mT, self._smooth(attentions), features)

    def _smooth(self, values: Tensor) -> Tensor:
        """A moving average along the last axis, which counts zeros beyond the ends."""
        size = self.config.smoothing_snippets
        if size == 1:
            return values
        return functional.pad(values, (size // 2, size // 2)).unfold(-1, size, 1).mean(-1)


def _activate(values: Tensor) -> Tensor:
    return functional.leaky_relu(values, LEAK)

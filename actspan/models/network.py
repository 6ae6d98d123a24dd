"""The whole supervised network: ActionFormer, with SA-SAM in front of it for PETAL."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from actspan.models.actionformer import ActionFormer, PointOutputs
from actspan.models.config import ModelConfig
from actspan.models.layout import Pyramid
from actspan.models.subject_attention import SubjectAttention, SubjectRows
from actspan.temporal.sample import FeatureSpec, Sample

# A channel that hardly varies in training must not be amplified into noise later.
MIN_SPREAD_RATIO = 0.1


class Inputs(NamedTuple):
    streams: tuple[Tensor, ...]  # each [rows, width]; for PETAL, all but the subjects' stream
    subjects: SubjectRows | None
    pyramid: Pyramid
    survival: Tensor | None  # [blocks, 2, videos + 1]: drop path's factors, in training


class Standardiser(nn.Module):
    """Centres and scales each channel, before any rounding to bfloat16."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, rows: np.ndarray) -> None:
        variance = rows.var(0, dtype=np.float64)
        spread = np.sqrt(np.maximum(variance, MIN_SPREAD_RATIO**2 * variance.mean()))
        self.mean.copy_(torch.from_numpy(rows.mean(0, dtype=np.float64)))
        self.scale.copy_(torch.from_numpy(1 / np.where(spread > 0, spread, 1)))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) * self.scale


class Localizer(nn.Module):
    def __init__(
        self, config: ModelConfig, features: FeatureSpec, classes: int, subject_stream: str | None
    ) -> None:
        super().__init__()
        self.subject_stream = subject_stream
        self.plain_streams = [name for name in features.streams if name != self.subject_stream]
        widths = [features.streams[name] for name in self.plain_streams]
        self.standardisers = nn.ModuleList(_standardiser(config, width) for width in widths)
        if self.subject_stream is not None:
            token_width = features.streams[self.subject_stream]
            widths.append(config.subject_width or token_width)
            self.token_standardiser = _standardiser(config, token_width)
            self.subject_attention = SubjectAttention(token_width, widths[-1], config.subject_depth)
        self.detector = ActionFormer(config, sum(widths), classes)

    def calibrate(self, samples: Sequence[Sample]) -> None:
        """Fits the standardisers, if there are any, to some training snippets."""
        for name, standardiser in zip(self.plain_streams, self.standardisers, strict=True):
            if isinstance(standardiser, Standardiser):
                standardiser.fit(np.concatenate([sample.streams[name] for sample in samples]))
        if self.subject_stream is not None and isinstance(self.token_standardiser, Standardiser):
            scenes = [sample.streams[self.subject_stream] for sample in samples]
            tokens = [sample.subjects.tokens for sample in samples if sample.subjects]
            self.token_standardiser.fit(np.concatenate(scenes + tokens))

    def forward(self, inputs: Inputs, dtype: torch.dtype = torch.float32) -> PointOutputs:
        parts = [
            scaled(rows).to(dtype) for scaled, rows in zip(self.standardisers, inputs.streams, strict=True)
        ]
        if inputs.subjects is not None:
            subjects = inputs.subjects._replace(tokens=self.token_standardiser(inputs.subjects.tokens))
            parts.append(self.subject_attention(subjects, dtype))
        features = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        return self.detector(features, inputs.pyramid, inputs.survival)


def _standardiser(config: ModelConfig, width: int) -> nn.Module:
    return Standardiser(width) if config.standardise else nn.Identity()

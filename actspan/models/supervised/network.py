"""The whole supervised network: ActionFormer, with SA-SAM in front of it for PETAL."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from actspan.models.layers import calibrate, standardiser
from actspan.models.supervised.actionformer import ActionFormer, PointOutputs
from actspan.models.supervised.config import ModelConfig
from actspan.models.supervised.layout import Pyramid
from actspan.models.supervised.subject_attention import SubjectAttention, SubjectRows
from actspan.temporal.sample import FeatureSpec, Sample


class ChannelDropout(NamedTuple):
    """Each video loses some channels throughout, so that none can stand for a room or a person."""

    factors: Tensor  # [videos + 1, width]
    videos: Tensor  # [token rows]; filler has the last index


class Inputs(NamedTuple):
    streams: tuple[Tensor, ...]  # each [rows, width]; for PETAL, all but the subjects' stream
    subjects: SubjectRows | None
    pyramid: Pyramid
    survival: Tensor | None  # [blocks, 2, videos + 1]: drop path's factors, in training
    dropout: ChannelDropout | None = None  # of the subjects' stream, in training


class Localizer(nn.Module):
    def __init__(
        self, config: ModelConfig, features: FeatureSpec, classes: int, subject_stream: str | None
    ) -> None:
        super().__init__()
        self.subject_stream = subject_stream
        self.plain_streams = [name for name in features.streams if name != self.subject_stream]
        widths = [features.streams[name] for name in self.plain_streams]
        self.standardisers = nn.ModuleList(standardiser(config.standardise, width) for width in widths)
        if self.subject_stream is not None:
            token_width = features.streams[self.subject_stream]
            widths.append(config.subject_width or token_width)
            self.token_standardiser = standardiser(config.standardise, token_width)
            self.subject_attention = SubjectAttention(token_width, widths[-1], config.subject_depth)
        self.detector = ActionFormer(config, sum(widths), classes)

    def calibrate(self, samples: Sequence[Sample]) -> None:
        """Fits the standardisers, if there are any, to some training snippets."""
        for name, own in zip(self.plain_streams, self.standardisers, strict=True):
            calibrate(own, [sample.streams[name] for sample in samples])
        if self.subject_stream is not None:
            scenes = [sample.streams[self.subject_stream] for sample in samples]
            calibrate(self.token_standardiser, scenes + [s.subjects.tokens for s in samples if s.subjects])

    def forward(self, inputs: Inputs, dtype: torch.dtype = torch.float32) -> PointOutputs:
        parts = [
            scaled(rows).to(dtype) for scaled, rows in zip(self.standardisers, inputs.streams, strict=True)
        ]
        if inputs.subjects is not None:
            tokens = self.token_standardiser(inputs.subjects.tokens)
            if inputs.dropout is not None:
                tokens = tokens * inputs.dropout.factors.index_select(0, inputs.dropout.videos)
            parts.append(self.subject_attention(inputs.subjects._replace(tokens=tokens), dtype))
        features = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        return self.detector(features, inputs.pyramid, inputs.survival)

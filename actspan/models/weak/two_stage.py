"""S-MIL and P-MIL as one detector, and the ways to score their proposals in the paper's Table 5."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from actspan.errors import ActspanError
from actspan.models.method import Detector
from actspan.models.weak import mil
from actspan.models.weak.config import PmilDecodeConfig, TwoStageConfig
from actspan.models.weak.pmil import Pmil
from actspan.models.weak.smil import Smil
from actspan.temporal.sample import FeatureSpec, Sample
from actspan.temporal.segments import Segments, join_segments, tiou


@dataclass(frozen=True)
class TwoStage(Detector):
    config: TwoStageConfig
    features: FeatureSpec
    classes: int
    outside: Mapping[str, Segments] | None = None  # another first stage's detections, in place of S-MIL's

    def build_network(self, calibration: Sequence[Sample] = ()) -> nn.ModuleDict:
        stages: dict[str, nn.Module] = {
            "pmil": Pmil(self.config, self.features, self.classes, {}).build_network()
        }
        if self.config.smil:
            stages["smil"] = Smil(self.config.smil, self.features, self.classes).build_network()
        return nn.ModuleDict(stages)

    def detect(self, network: nn.Module, samples: Sequence[Sample], dtype: torch.dtype) -> list[Segments]:
        decode = self.config.decode
        if self.outside is not None:
            first = [self.outside.get(sample.video, Segments.of([], [])) for sample in samples]
        elif self.config.smil:
            first = Smil(self.config.smil, self.features, self.classes).detect(
                network.get_submodule("smil"), samples, dtype
            )
        else:
            raise ActspanError(
                "This P-MIL model has no first stage of its own. Give its proposals with --proposals."
            )
        if decode.scorer == "truth":
            return [_scored_by_truth(own, sample, decode) for own, sample in zip(first, samples, strict=True)]
        classified = [own[own.labels >= 0].ranked() for own in first]
        if decode.scorer == "smil":
            return classified
        proposals = {sample.video: own for sample, own in zip(samples, first, strict=True)}
        second = Pmil(self.config, self.features, self.classes, proposals).detect(
            network.get_submodule("pmil"), samples, dtype
        )
        return (
            [fuse(*both, decode) for both in zip(classified, second, strict=True)] if decode.fuse else second
        )


def fuse(smil: Segments, pmil: Segments, config: PmilDecodeConfig) -> Segments:
    """Our rule, as the paper gives none: each distinct segment and class gets a weighted sum of its scores.

    S-MIL's are differences of logits, so they are first squashed to P-MIL's range.
    """
    both = join_segments([replace(smil, scores=np.tanh(smil.scores.clip(0) / 2)), pmil])
    _, firsts, same = np.unique(
        np.column_stack([both.bounds.round(3), both.labels]), axis=0, return_index=True, return_inverse=True
    )
    best = np.zeros((len(firsts), 2))
    np.maximum.at(best, (same, np.repeat([0, 1], [len(smil), len(pmil)])), both.scores)
    return replace(both[firsts], scores=best @ [config.fuse_weight, 1]).ranked()


def _scored_by_truth(proposals: Segments, sample: Sample, config: PmilDecodeConfig) -> Segments:
    """The upper bound that these proposals allow. It is not a prediction."""
    truth = sample.segments or Segments.of([], [])
    classes = np.unique(truth.labels)
    tious = tiou(proposals.bounds[:, None], truth.bounds)
    scores = (tious[:, :, None] * (truth.labels[:, None] == classes)).max(1, initial=0)
    candidates = mil.scored_proposals(mil.in_snippets(proposals, sample.timeline).bounds, classes, scores)
    return mil.in_seconds(mil.suppress(candidates, config), sample.timeline)

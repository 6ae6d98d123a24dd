"""S-MIL and P-MIL as one detector, and the ways to score their proposals in the paper's Table 5."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from actspan.errors import ActspanError
from actspan.models.method import Detector
from actspan.models.weak import mil
from actspan.models.weak.config import TwoStageConfig
from actspan.models.weak.pmil import Pmil
from actspan.models.weak.smil import Smil
from actspan.temporal.sample import FeatureSpec, Sample
from actspan.temporal.segments import Segments, join_segments, tiou

HALF_CONFIDENT_SMIL_SCORE = 2.0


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
            given = [self.outside.get(sample.video, Segments.of([], [])) for sample in samples]
            first = [
                mil.in_snippets(own, sample.timeline) for own, sample in zip(given, samples, strict=True)
            ]
        elif self.config.smil:
            smil = Smil(self.config.smil, self.features, self.classes)
            first = smil.candidates(network.get_submodule("smil"), samples, dtype)
        else:
            raise ActspanError(
                "This P-MIL model has no first stage of its own. Give its proposals with --proposals."
            )

        if decode.scorer == "truth":
            return mil.detections(list(map(_scored_by_truth, first, samples)), samples, decode)
        classified = [own[own.labels >= 0] for own in first]
        if decode.scorer == "smil":
            return mil.detections(classified, samples, decode)
        proposals = {s.video: mil.in_seconds(own, s.timeline) for s, own in zip(samples, first, strict=True)}
        pmil = Pmil(self.config, self.features, self.classes, proposals)
        second = pmil.candidates(network.get_submodule("pmil"), samples, dtype)
        if decode.fuse:
            clipped = [mil.in_snippets(proposals[sample.video], sample.timeline) for sample in samples]
            second = [fuse(own[own.labels >= 0], scored) for own, scored in zip(clipped, second, strict=True)]
        return mil.detections(second, samples, decode)


def fuse(smil: Segments, pmil: Segments) -> Segments:
    """Our rule, as the paper gives none: before Soft-NMS, average each distinct candidate's two scores.

    S-MIL's are differences of logits, so they are first squashed to P-MIL's range.
    """
    positive = smil.scores.clip(0)
    both = join_segments([replace(smil, scores=positive / (positive + HALF_CONFIDENT_SMIL_SCORE)), pmil])
    keys = np.column_stack([both.bounds, both.labels])
    _, firsts, same = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    best = np.zeros((len(firsts), 2))
    np.maximum.at(best, (same, np.repeat([0, 1], [len(smil), len(pmil)])), both.scores)
    return replace(both[firsts], scores=best.mean(1))


def _scored_by_truth(proposals: Segments, sample: Sample) -> Segments:
    """The upper bound that these proposals allow. It is not a prediction."""
    truth = mil.in_snippets(sample.segments or Segments.of([], []), sample.timeline)
    classes = np.unique(truth.labels)
    tious = tiou(proposals.bounds[:, None], truth.bounds)
    scores = (tious[:, :, None] * (truth.labels[:, None] == classes)).max(1, initial=0)
    return mil.scored_proposals(proposals.bounds, classes, scores)

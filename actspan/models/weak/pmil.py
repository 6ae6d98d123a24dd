"""Proposal-based MIL, the second stage, as a method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from actspan.models.layers import calibrate, centre_of
from actspan.models.method import Draw, Method, TrainingBatch, device_of, require_finite, to_device
from actspan.models.rows import joined, with_filler
from actspan.models.weak import mil
from actspan.models.weak.config import PmilConfig
from actspan.models.weak.pmil_losses import PmilLoss, overlaps_of, pmil_targets
from actspan.models.weak.pmil_network import PmilInputs, PmilNetwork, branch_width
from actspan.models.weak.pooling import pool_proposals
from actspan.temporal.sample import FeatureSpec, PooledProposals, Sample
from actspan.temporal.segments import Segments, starts_of


@dataclass(frozen=True)
class Pmil(Method):
    config: PmilConfig
    features: FeatureSpec
    classes: int
    proposals: Mapping[str, Segments]  # by video, in seconds

    def build_network(self, calibration: Sequence[Sample] = ()) -> PmilNetwork:
        network = PmilNetwork(self.config.model, list(self.features.streams.values()), self.classes)
        for name, branch in zip(self.features.streams, network.branches, strict=True):
            calibrate(branch.get_submodule("standardiser"), [sample.streams[name] for sample in calibration])
        return network

    def build_objective(self) -> PmilLoss:
        return PmilLoss(self.config.loss)

    def precompute(self, network: nn.Module, sample: Sample) -> Sample:
        """Swaps the features for pooled proposals. A video with none trains as one proposal."""
        bounds = self._bounds(sample)
        pooled = self._pool(
            network, sample, bounds if len(bounds) else np.array([[0.0, sample.timeline.snippets]])
        )
        if len(pooled.bounds) <= self.config.augment.max_proposals:  # Otherwise each step has others.
            pooled = replace(pooled, overlaps=overlaps_of(pooled.bounds))
        return replace(sample, streams={}, subjects=None, proposals=pooled)

    def training_batch(self, draws: Sequence[Draw]) -> TrainingBatch:
        model, pooled = self.config.model, []
        for draw in draws:
            assert draw.sample.proposals is not None
            pooled.append(_at_most(draw.sample.proposals, self.config.augment.max_proposals, draw.random))
        inputs = self._inputs(pooled)
        counts = np.array([len(own.bounds) for own in pooled], np.int64)
        kept = [
            np.zeros((len(inputs.distinct), branch_width(model, width)), bool)
            for width in self.features.streams.values()
        ]
        for draw, start, count in zip(draws, starts_of(counts), counts, strict=True):
            for mask in kept:
                mil.draw_kept(draw.random, model.dropout, mask[start : start + count])
        return TrainingBatch(
            inputs._replace(kept=tuple(map(torch.from_numpy, kept))),
            pmil_targets(
                [own.bounds for own in pooled],
                mil.label_matrix(draws, self.classes),
                [own.overlaps for own in pooled],
            ),
            torch.tensor([len(draws)]),
            sum(draw.sample.timeline.snippets for draw in draws),
        )

    def detect(self, network: nn.Module, samples: Sequence[Sample], dtype: torch.dtype) -> list[Segments]:
        return mil.detections(self.candidates(network, samples, dtype), samples, self.config.decode)

    def candidates(self, network: nn.Module, samples: Sequence[Sample], dtype: torch.dtype) -> list[Segments]:
        """Scored proposals before Soft-NMS. A sample that carries `labels` is searched for those alone."""
        decode = self.config.decode
        pooled = [self._pool(network, sample, self._bounds(sample)) for sample in samples]
        outputs = network(to_device(self._inputs(pooled), device_of(network)), dtype)
        cuts = np.cumsum([len(own.bounds) for own in pooled])[:-1]
        means = outputs.logits.softmax(-1)[..., :-1], outputs.attention, outputs.completeness
        found = []
        for sample, own, *own_means in zip(
            samples, pooled, *(np.split(mean.mean(0).cpu().numpy(), cuts) for mean in means), strict=True
        ):
            require_finite(sample, *own_means)
            probabilities, attention, completeness = own_means
            video_scores = attention @ probabilities / (attention.sum() + 1e-6)
            classes = mil.chosen_classes(video_scores, sample.labels, decode)
            quality = attention * completeness if self.config.loss.lambda_comp else attention
            scores = (
                probabilities[:, classes] * quality[:, None]
                + decode.video_score_weight * video_scores[classes]
            )
            found.append(mil.scored_proposals(own.bounds, classes, scores))
        return found

    def _bounds(self, sample: Sample) -> np.ndarray:
        return mil.in_snippets(self.proposals.get(sample.video, Segments.of([], [])), sample.timeline).bounds

    def _pool(self, network: nn.Module, sample: Sample, bounds: np.ndarray) -> PooledProposals:
        """Beyond its ends, a video is what the network takes for zero."""
        zeros = {
            name: centre_of(network.get_submodule(f"branches.{branch}.standardiser"), width)
            for branch, (name, width) in enumerate(self.features.streams.items())
        }
        return pool_proposals(sample.with_streams(self.features.streams).streams, bounds, zeros)

    def _inputs(self, pooled: Sequence[PooledProposals]) -> PmilInputs:
        regions = {name: [own.regions[name] for own in pooled] for name in self.features.streams}
        firsts = starts_of(np.array(list(map(len, next(iter(regions.values())))), np.int64))
        distinct = np.concatenate(
            [firsts[:0], *(own.distinct + first for own, first in zip(pooled, firsts, strict=True))]
        )
        return PmilInputs(
            tuple(
                torch.from_numpy(joined(regions[name], 3 * width))
                for name, width in self.features.streams.items()
            ),
            with_filler(distinct),
            len(distinct),
        )


def _at_most(pooled: PooledProposals, count: int, random: np.random.Generator) -> PooledProposals:
    if len(pooled.bounds) <= count:
        return pooled
    chosen = random.permutation(len(pooled.bounds))[:count]
    rows, distinct = np.unique(pooled.distinct[chosen], return_inverse=True)
    return PooledProposals(
        pooled.bounds[chosen], distinct, {name: own[rows] for name, own in pooled.regions.items()}
    )

"""Proposal-based MIL, the second stage, as a method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from actspan.models.layers import calibrate, standardised
from actspan.models.method import Draw, Method, TrainingBatch, device_of, require_finite, to_device
from actspan.models.rows import filler_rows, with_filler
from actspan.models.weak import mil
from actspan.models.weak.config import PmilConfig
from actspan.models.weak.pmil_losses import Overlaps, PmilLoss, overlaps_of, pmil_targets
from actspan.models.weak.pmil_network import PmilInputs, PmilNetwork, branch_width
from actspan.models.weak.pooling import feature_width, proposal_features
from actspan.temporal.sample import FeatureSpec, Sample
from actspan.temporal.segments import Segments, starts_of


@dataclass(frozen=True)
class PooledProposals:
    """A video's proposals, with each distinct one pooled once."""

    bounds: np.ndarray  # [proposals, 2] in snippets, repeats included
    distinct: np.ndarray  # [proposals]: each one's row in `features`
    features: list[Tensor]  # by stream, [distinct, `feature_width`]
    overlaps: Overlaps | None = None

    @property
    def size_bytes(self) -> int:
        arrays = self.bounds, self.distinct, *(self.overlaps or ())
        return sum(array.nbytes for array in arrays) + sum(own.nbytes for own in self.features)

    def at_most(self, count: int, random: np.random.Generator) -> "PooledProposals":
        if len(self.bounds) <= count:
            return self
        chosen = random.permutation(len(self.bounds))[:count]
        rows, distinct = np.unique(self.distinct[chosen], return_inverse=True)
        return PooledProposals(self.bounds[chosen], distinct, [own[rows] for own in self.features])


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

    def precompute(self, network: nn.Module, sample: Sample, dtype: torch.dtype) -> Sample:
        """Swaps the features for pooled proposals. A video with none trains as one proposal."""
        bounds = self._bounds(sample)
        whole_video = np.array([[0.0, sample.timeline.snippets]])
        pooled = self._pool(network, sample, bounds if len(bounds) else whole_video, dtype)
        if len(pooled.bounds) <= self.config.augment.max_proposals:  # Otherwise each step has others.
            pooled = replace(pooled, overlaps=overlaps_of(pooled.bounds))
        return replace(sample, streams={}, subjects=None, precomputed=pooled)

    def training_batch(self, draws: Sequence[Draw]) -> TrainingBatch:
        model, pooled = self.config.model, []
        for draw in draws:
            assert isinstance(draw.sample.precomputed, PooledProposals)
            pooled.append(draw.sample.precomputed.at_most(self.config.augment.max_proposals, draw.random))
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
        pooled = [self._pool(network, sample, self._bounds(sample), dtype) for sample in samples]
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

    def _pool(
        self, network: nn.Module, sample: Sample, bounds: np.ndarray, dtype: torch.dtype
    ) -> PooledProposals:
        distinct_bounds, distinct = np.unique(bounds, axis=0, return_inverse=True)
        streams, features = sample.with_streams(self.features.streams).streams, []
        for branch, name in enumerate(self.features.streams):
            rows = standardised(network.get_submodule(f"branches.{branch}.standardiser"), streams[name])
            features.append(proposal_features(rows, distinct_bounds, self.config.model.features, dtype))
        return PooledProposals(bounds, distinct, features)

    def _inputs(self, pooled: Sequence[PooledProposals]) -> PmilInputs:
        counts = np.array([len(own.features[0]) for own in pooled], np.int64)
        shifted = [own.distinct + first for own, first in zip(pooled, starts_of(counts), strict=True)]
        distinct, features = np.concatenate([counts[:0], *shifted]), []
        for stream, width in enumerate(self.features.streams.values()):
            parts = [own.features[stream] for own in pooled]
            shape = filler_rows(counts.sum()), feature_width(self.config.model.features, width)
            features.append(torch.cat([*parts, torch.zeros(shape, dtype=parts[0].dtype if parts else None)]))
        return PmilInputs(tuple(features), with_filler(distinct), len(distinct))

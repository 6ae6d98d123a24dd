"""Segment-based MIL, the first stage, as a method."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import nn

from actspan.models.layers import calibrate
from actspan.models.method import Detector, Draw, Method, TrainingBatch, device_of, require_finite, to_device
from actspan.models.weak import mil
from actspan.models.weak.config import SmilConfig
from actspan.models.weak.proposals import action_proposals, background_proposals, outer_inner_scores
from actspan.models.weak.smil_losses import SmilLoss, SmilTargets
from actspan.models.weak.smil_network import DropoutSite, SmilInputs, SmilNetwork
from actspan.temporal.sample import FeatureSpec, Sample
from actspan.temporal.segments import Segments

VIDEO_SCORE_DIVISOR = 10


@dataclass(frozen=True)
class Smil(Method):
    config: SmilConfig
    features: FeatureSpec
    classes: int

    def build_network(self, calibration: Sequence[Sample] = ()) -> SmilNetwork:
        network = SmilNetwork(self.config.model, list(self.features.streams.values()), self.classes)
        for name, own in zip(self.features.streams, network.standardisers, strict=True):
            calibrate(own, [sample.streams[name] for sample in calibration])
        return network

    def build_objective(self) -> SmilLoss:
        return SmilLoss(self.config)

    def costs(self, snippets: np.ndarray) -> np.ndarray:
        return np.ones_like(snippets)

    def for_graphs(self) -> "Smil":
        return self

    def pairs(self, batch_size: int) -> int:
        if self.config.model.network != "co2":
            return 0
        return int(self.config.augment.paired_share * batch_size / 2 + 1e-9)

    def training_batch(self, draws: Sequence[Draw]) -> TrainingBatch:
        snippets = self.config.augment.sampled_snippets
        streams = {
            name: np.empty((len(draws), snippets, width), np.float32)
            for name, width in self.features.streams.items()
        }
        kept = [
            np.empty((len(draws), snippets if site.per_snippet else 1, site.width), bool)
            for site in self._sites
        ]
        for video, draw in enumerate(draws):
            chosen = sample_snippets(draw.sample.timeline.snippets, snippets, draw.random)
            for name, rows in streams.items():
                rows[video] = draw.sample.streams[name][chosen]
            for site, mask in zip(self._sites, kept, strict=True):
                mil.draw_kept(draw.random, site.rate, mask[video])
        labels = mil.label_matrix(draws, self.classes)
        shared = [
            (video - 1, video, label)
            for video, draw in enumerate(draws)
            if draw.follows_partner
            for label in (labels[video - 1] * labels[video]).nonzero().flatten().tolist()
        ]
        return TrainingBatch(
            SmilInputs(tuple(map(torch.from_numpy, streams.values())), tuple(map(torch.from_numpy, kept))),
            SmilTargets(labels, torch.tensor(shared, dtype=torch.int64).view(-1, 3)),
            torch.tensor([len(draws), len(shared)]),
            len(draws) * snippets,
        )

    def detect(self, network: nn.Module, samples: Sequence[Sample], dtype: torch.dtype) -> list[Segments]:
        return mil.detections(self.candidates(network, samples, dtype), samples, self.config.decode)

    def candidates(self, network: nn.Module, samples: Sequence[Sample], dtype: torch.dtype) -> list[Segments]:
        """Scored proposals before Soft-NMS. A sample that carries `labels` is searched for those alone."""
        decode, found = self.config.decode, []
        for sample, (logits, attention) in zip(
            samples, self.activations(network, samples, dtype), strict=True
        ):
            activations = attention[:, None] * logits
            k = mil.top_k(len(logits), VIDEO_SCORE_DIVISOR)
            video_scores = torch.from_numpy(activations).topk(k, 0).values.mean(0).softmax(0).numpy()[:-1]
            classes = mil.chosen_classes(video_scores, sample.labels, decode)
            bounds = action_proposals(attention)
            scores = outer_inner_scores(activations[:, classes], bounds)
            scores += decode.video_score_weight * video_scores[classes]
            found.append(mil.scored_proposals(bounds, classes, scores))
        return found

    def activations(
        self, network: nn.Module, samples: Sequence[Sample], dtype: torch.dtype
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each whole video's logits [snippets, classes + 1] and attention [snippets]."""
        samples = [sample.with_streams(self.features.streams) for sample in samples]
        results = {}
        for length in {sample.timeline.snippets for sample in samples}:
            places = [place for place, sample in enumerate(samples) if sample.timeline.snippets == length]
            streams = [
                np.stack([samples[place].streams[name] for place in places]) for name in self.features.streams
            ]
            outputs = network(
                to_device(SmilInputs(tuple(map(torch.from_numpy, streams))), device_of(network)), dtype
            )
            all_logits, attentions = outputs.logits.cpu().numpy(), outputs.attentions.mean(0).cpu().numpy()
            for place, logits, attention in zip(places, all_logits, attentions, strict=True):
                require_finite(samples[place], logits, attention)
                # Where classes are hard to tell, sparsity drives all attention below every threshold.
                peak = max(attention.max(), 1e-12) if self.config.decode.relative_attention else 1
                results[place] = logits, attention / peak
        return [results[place] for place in range(len(samples))]

    @cached_property
    def _sites(self) -> list[DropoutSite]:
        with torch.device("meta"):
            return self.build_network().sites


@dataclass(frozen=True)
class TrainingProposer(Detector):
    """The proposals that P-MIL trains on. They have no class, and no score."""

    smil: Smil
    with_background: bool

    def build_network(self, calibration: Sequence[Sample] = ()) -> nn.Module:
        return self.smil.build_network(calibration)

    def detect(self, network: nn.Module, samples: Sequence[Sample], dtype: torch.dtype) -> list[Segments]:
        sweeps = [action_proposals, background_proposals][: 1 + self.with_background]
        found = []
        for sample, (_, attention) in zip(
            samples, self.smil.activations(network, samples, dtype), strict=True
        ):
            bounds = np.concatenate([sweep(attention) for sweep in sweeps])
            found.append(mil.in_seconds(Segments.of(bounds, np.zeros(len(bounds))), sample.timeline))
        return found


def sample_snippets(total: int, count: int, random: np.random.Generator) -> np.ndarray:
    """`count` positions in order, one from each even share of the video."""
    if total == count:
        return np.arange(total)
    lows = np.arange(count) * total // count
    return random.integers(lows, np.append(lows[1:], total - 1), endpoint=True)

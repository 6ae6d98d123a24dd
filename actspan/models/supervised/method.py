"""ActionFormer and PETAL, as a method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from actspan.models.method import Draw, Method, TrainingBatch, device_of, require_finite, to_device
from actspan.models.rows import joined, steady_rows, with_filler
from actspan.models.supervised import layout
from actspan.models.supervised.actionformer import block_count, receptive_reach
from actspan.models.supervised.clips import Clip, clip_of, model_timeline
from actspan.models.supervised.config import SupervisedConfig
from actspan.models.supervised.decode import decode_video
from actspan.models.supervised.losses import DetectionLoss
from actspan.models.supervised.network import ChannelDropout, Inputs, Localizer
from actspan.models.supervised.subject_attention import subject_rows
from actspan.models.supervised.targets import assign_targets
from actspan.temporal.sample import FeatureSpec, Sample
from actspan.temporal.segments import Segments

WINDOW_SNIPPETS, MIN_WINDOW_REACHES = 8192, 4


@dataclass(frozen=True)
class Supervised(Method):
    config: SupervisedConfig
    features: FeatureSpec
    classes: int
    has_steady_shapes: bool = False

    @property
    def _subject_stream(self) -> str | None:
        return self.features.subject_stream if self.config.method == "petal" else None

    def build_network(self, calibration: Sequence[Sample] = ()) -> Localizer:
        network = Localizer(self.config.model, self.features, self.classes, self._subject_stream)
        network.calibrate(calibration)
        return network

    def build_objective(self) -> DetectionLoss:
        return DetectionLoss(self.config.loss)

    def for_graphs(self) -> "Supervised":
        return replace(self, has_steady_shapes=True)

    def costs(self, snippets: np.ndarray) -> np.ndarray:
        fixed = self.config.model.resize_to
        return np.minimum(
            np.full_like(snippets, fixed) if fixed else snippets, self.config.augment.crop_snippets
        )

    def training_batch(self, draws: Sequence[Draw]) -> TrainingBatch:
        model = self.config.model
        clips = [self._clip(draw.sample, draw.random) for draw in draws]
        lengths = np.array([clip.snippets for clip in clips], np.int64)
        level_lengths = layout.level_lengths(lengths, model.levels)
        uncertain = [clip.uncertain for clip in clips]
        targets = assign_targets([clip.segments for clip in clips], level_lengths, self.classes, uncertain)
        inputs = self._inputs(clips, targets.positives.numpy())
        if model.drop_path:
            inputs = inputs._replace(
                survival=_factors(draws, model.drop_path, block_count(model), 2).movedim(0, -1)
            )
        if model.subject_dropout and inputs.subjects:
            rows, width = inputs.subjects.tokens.shape
            tokens = [clip.snippets + len(clip.subjects.tokens) for clip in clips if clip.subjects]
            videos = with_filler(
                np.repeat(np.arange(len(clips)), np.array(tokens, np.int64)), len(clips), rows
            )
            inputs = inputs._replace(
                dropout=ChannelDropout(_factors(draws, model.subject_dropout, width), videos)
            )
        return TrainingBatch(inputs, targets, torch.tensor([len(targets.positives)]), int(lengths.sum()))

    def prediction_inputs(self, samples: Sequence[Sample]) -> Inputs:
        return self._inputs([self._clip(sample) for sample in samples])

    def detect(self, network: nn.Module, samples: Sequence[Sample], dtype: torch.dtype) -> list[Segments]:
        model, reach = self.config.model, receptive_reach(self.config.model)
        core = max(WINDOW_SNIPPETS // reach, MIN_WINDOW_REACHES) * reach
        if model.resize_to or max(sample.timeline.snippets for sample in samples) <= core + 2 * reach:
            outputs = self._outputs(network, samples, dtype)
        else:
            outputs = [self._outputs_in_windows(network, sample, dtype, core, reach) for sample in samples]
        return [
            decode_video(
                [own[:, :-2] for own in levels],
                [own[:, -2:] for own in levels],
                model_timeline(sample.timeline, model),
                self.config.decode,
            )
            for sample, levels in zip(samples, outputs, strict=True)
        ]

    def _outputs(
        self, network: nn.Module, samples: Sequence[Sample], dtype: torch.dtype
    ) -> list[list[np.ndarray]]:
        """For each video and level, [points, classes + 2]: probabilities, then offsets."""
        logits, offsets = network(to_device(self.prediction_inputs(samples), device_of(network)), dtype)
        lengths = np.array(
            [model_timeline(sample.timeline, self.config.model).snippets for sample in samples]
        )
        cuts = np.cumsum(layout.level_lengths(lengths, self.config.model.levels))[:-1]
        parts = np.split(torch.cat([logits.sigmoid(), offsets], dim=1).cpu().numpy(), cuts)
        by_video = [parts[video :: len(samples)] for video in range(len(samples))]
        for sample, levels in zip(samples, by_video, strict=True):
            require_finite(sample, *levels)
        return by_video

    def _outputs_in_windows(
        self, network: nn.Module, sample: Sample, dtype: torch.dtype, core: int, reach: int
    ) -> list[np.ndarray]:
        """The same in bounded memory: each window is read with all that its points can see beyond it."""
        windows = []
        for start in range(0, sample.timeline.snippets, core):
            before = min(start, reach)
            (levels,) = self._outputs(network, [sample.window(start - before, start + core + reach)], dtype)
            windows.append([own[before >> level :][: core >> level] for level, own in enumerate(levels)])
        return list(map(np.concatenate, zip(*windows, strict=True)))

    def _clip(self, sample: Sample, random: np.random.Generator | None = None) -> Clip:
        if self._subject_stream is None:
            sample = replace(sample, subjects=None)
        return clip_of(
            sample.with_streams(self.features.streams), self.config.model, self.config.augment, random
        )

    def _inputs(self, clips: Sequence[Clip], regressed_points: np.ndarray | None = None) -> Inputs:
        lengths = np.array([clip.snippets for clip in clips], np.int64)
        capacity = steady_rows(lengths.sum()) if self.has_steady_shapes and clips else 0
        streams, subjects = [], None
        for name, width in self.features.streams.items():
            parts = [clip.streams[name] for clip in clips]
            if name != self._subject_stream:
                streams.append(torch.from_numpy(joined(parts, width, at_least=capacity)))
                continue
            people = [clip.subjects for clip in clips if clip.subjects]
            subjects = subject_rows(
                joined(parts, width, filled=False),
                np.concatenate([np.zeros(0, np.int64), *(own.counts for own in people)]),
                joined([own.tokens for own in people], width, filled=False),
                self.config.model.subjects,
                capacity,
            )
        pyramid = layout.pyramid(lengths, self.config.model, regressed_points, capacity)
        return Inputs(tuple(streams), subjects, pyramid, survival=None)


def _factors(draws: Sequence[Draw], rate: float, *shape: int) -> torch.Tensor:
    """[videos + 1, *shape]: zero for what each video drops, and one for the filler."""
    factors = [(draw.random.random(shape) >= rate) / (1 - rate) for draw in draws]
    return torch.from_numpy(np.array([*factors, np.ones(shape)], np.float32))

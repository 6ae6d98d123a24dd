"""ActionFormer and PETAL, as a method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from actspan.errors import ActspanError
from actspan.models import layout
from actspan.models.actionformer import PointOutputs, block_count
from actspan.models.clips import Clip, clip_of, model_timeline
from actspan.models.config import MethodConfig
from actspan.models.decode import decode_video
from actspan.models.losses import DetectionLoss
from actspan.models.method import Method, TrainingBatch
from actspan.models.network import Inputs, Localizer
from actspan.models.subject_attention import subject_rows
from actspan.models.targets import assign_targets
from actspan.temporal.sample import FeatureSpec, Sample
from actspan.temporal.segments import Segments


@dataclass(frozen=True)
class Supervised(Method):
    config: MethodConfig
    features: FeatureSpec
    classes: int

    @property
    def _subject_stream(self) -> str | None:
        return self.features.subject_stream if self.config.method == "petal" else None

    def build_network(self, calibration: Sequence[Sample] = ()) -> Localizer:
        network = Localizer(self.config.model, self.features, self.classes, self._subject_stream)
        if calibration:
            network.calibrate(calibration)
        return network

    def build_objective(self) -> DetectionLoss:
        return DetectionLoss(self.config.loss)

    def costs(self, snippets: np.ndarray) -> np.ndarray:
        fixed = self.config.model.resize_to
        return np.minimum(
            np.full_like(snippets, fixed) if fixed else snippets, self.config.augment.crop_snippets
        )

    def training_batch(
        self, samples: Sequence[Sample], randoms: Sequence[np.random.Generator]
    ) -> TrainingBatch:
        model = self.config.model
        clips = [self._clip(sample, random) for sample, random in zip(samples, randoms, strict=True)]
        lengths = np.array([clip.snippets for clip in clips], np.int64)
        level_lengths = layout.level_lengths(lengths, model.levels)
        targets = assign_targets([clip.segments for clip in clips], level_lengths, self.classes)
        inputs = self._inputs(clips, targets.positives.numpy())
        if model.drop_path:
            survival = np.ones((block_count(model), 2, len(clips) + 1), np.float32)
            for video, random in enumerate(randoms):
                survival[..., video] = (random.random(survival.shape[:2]) >= model.drop_path) / (
                    1 - model.drop_path
                )
            inputs = inputs._replace(survival=torch.from_numpy(survival))
        return TrainingBatch(inputs, targets, torch.tensor([len(targets.positives)]), int(lengths.sum()))

    def prediction_inputs(self, samples: Sequence[Sample]) -> Inputs:
        return self._inputs([self._clip(sample) for sample in samples])

    def decode(self, outputs: PointOutputs, samples: Sequence[Sample]) -> list[Segments]:
        timelines = [model_timeline(sample.timeline, self.config.model) for sample in samples]
        lengths = np.array([timeline.snippets for timeline in timelines])
        cuts = np.cumsum(layout.level_lengths(lengths, self.config.model.levels))[:-1]
        probabilities = np.split(outputs.logits.sigmoid().cpu().numpy(), cuts)
        offsets = np.split(outputs.offsets.cpu().numpy(), cuts)
        detections = []
        for video, timeline in enumerate(timelines):
            own = slice(video, None, len(samples))
            if not all(np.isfinite(level).all() for level in probabilities[own] + offsets[own]):
                raise ActspanError(
                    f"The model's output for video {samples[video].video!r} is not finite. "
                    "Check that its features are on the scale of the training features."
                )
            detections.append(decode_video(probabilities[own], offsets[own], timeline, self.config.decode))
        return detections

    def _clip(self, sample: Sample, random: np.random.Generator | None = None) -> Clip:
        if self._subject_stream is None:
            sample = replace(sample, subjects=None)
        return clip_of(
            sample.with_streams(self.features.streams), self.config.model, self.config.augment, random
        )

    def _inputs(self, clips: Sequence[Clip], regressed_points: np.ndarray | None = None) -> Inputs:
        lengths = np.array([clip.snippets for clip in clips], np.int64)
        filler = layout.rounded_rows(lengths.sum()) - lengths.sum()
        streams, subjects = [], None
        for name, width in self.features.streams.items():
            parts = [clip.streams[name] for clip in clips]
            if name != self._subject_stream:
                streams.append(torch.from_numpy(_joined(parts, (filler, width), np.float16)))
                continue
            people = [clip.subjects for clip in clips if clip.subjects]
            subjects = subject_rows(
                _joined(parts, (0, width), np.float16),
                _joined([own.counts for own in people], (0,), np.int64),
                _joined([own.tokens for own in people], (0, width), np.float16),
                self.config.model.subjects,
            )
        pyramid = layout.pyramid(lengths, self.config.model, regressed_points)
        return Inputs(tuple(streams), subjects, pyramid, survival=None)


def _joined(parts: list[np.ndarray], filler_shape: tuple[int, ...], narrowest: type) -> np.ndarray:
    return np.concatenate([*parts, np.zeros(filler_shape, narrowest)])

from dataclasses import replace

import numpy as np
import pytest
import torch

from actspan.models.supervised import layout
from actspan.models.supervised.clips import clip_of
from actspan.models.supervised.config import AugmentConfig, DecodeConfig, ModelConfig
from actspan.models.supervised.decode import decode_video
from actspan.models.supervised.losses import iou_loss
from actspan.models.supervised.targets import assign_targets
from actspan.temporal.segments import Segments
from tests.making import TIMING, random_sample


def plain_targets(segments, level_lengths, classes):
    ranges = [(0, 4), (4, 8), (8, 16), (16, 32), (32, 64), (64, 10000)]
    hot, offsets = [], []
    for level, lengths in enumerate(level_lengths):
        stride, (low, high) = 2**level, ranges[level]
        for own, length in zip(segments, lengths, strict=True):
            for t in range(0, length * stride, stride):
                candidates = [
                    (e - s, s, e, label)
                    for (s, e), label in zip(own.bounds, own.labels, strict=True)
                    if max(s, (s + e) / 2 - 1.5 * stride) < t < min(e, (s + e) / 2 + 1.5 * stride)
                    and low <= max(t - s, e - t) <= high
                ]
                hot.append(np.zeros(classes))
                if candidates:
                    shortest, s, e, _ = min(candidates, key=lambda candidate: candidate[0])
                    hot[-1][[label for size, _, _, label in candidates if size <= shortest + 1e-3]] = 1
                    offsets.append([(t - s) / stride, (e - t) / stride])
    return np.array(hot), np.array(offsets).reshape(-1, 2)


@pytest.mark.parametrize("seed", range(15))
def test_targets_match_the_rule_applied_point_by_point(seed):
    random = np.random.default_rng(seed)
    lengths, segments = random.integers(1, 200, 3), []
    for length in lengths:  # Halves land on every boundary of the rule.
        count = random.integers(0, 15)
        starts = random.integers(-4, 2 * length + 4, count) / 2
        ends = starts + random.choice([0, 0.5, 1, 3, 4, 7, 8, 16, 30, 64, 150], count)
        segments.append(Segments.of(np.stack([starts, ends], 1), random.integers(0, 3, count)))
    level_lengths = layout.level_lengths(lengths, 6)
    targets = assign_targets(segments, level_lengths, 3)
    hot, offsets = plain_targets(segments, level_lengths, 3)
    np.testing.assert_array_equal(targets.classes, hot)
    np.testing.assert_array_equal(targets.positives, np.flatnonzero(hot.any(1)))
    np.testing.assert_allclose(targets.offsets, offsets)


def test_two_classes_on_the_same_bounds_are_both_targets():
    targets = assign_targets([Segments.of([[2, 7], [2, 7]], [0, 2])], np.array([[10]]), 3)
    assert targets.classes[targets.positives].tolist() == [[1, 0, 1]] * 2


def test_two_overlapping_segments_of_one_class_are_two_instances():
    bounds = np.array([[2.0, 8.0], [6.0, 12.0]])
    targets = assign_targets([Segments.of(bounds, [0, 0])], np.array([[16]]), 1)
    offsets = np.zeros((16, 2), np.float32)
    offsets[targets.positives] = targets.offsets
    timeline = TIMING.timeline("v", 16, None, None)
    found = decode_video([targets.classes.numpy()], [offsets], timeline, DecodeConfig())
    np.testing.assert_allclose(sorted(timeline.to_grid(found[:2].bounds).tolist()), bounds)
    assert found.scores[1] > 0.9


def test_giou_is_diou_without_the_distance():
    offsets, targets = torch.tensor([[1.0, 3.0]]), torch.tensor([[2.0, 2.0]])
    assert iou_loss(offsets, targets, with_distance=False) == pytest.approx(1 - 3 / 5)
    assert iou_loss(offsets, targets, with_distance=True) == pytest.approx(1 - 3 / 5 + (1 / 5) ** 2)


@pytest.mark.parametrize("seed", range(10))
def test_a_crop_keeps_an_action_in_step_with_its_features_and_subjects(seed):
    random = np.random.default_rng(seed)
    sample = random_sample(random, 400)
    action = Segments.of(sample.timeline.to_seconds(np.array([300.0, 310.0])), [1])
    sample = replace(sample, streams={"x": np.arange(400.0)[:, None]}, segments=action)
    clip = clip_of(sample, ModelConfig(subjects=2), AugmentConfig(crop_snippets=30), random)
    start = int(clip.streams["x"][0, 0])
    assert clip.snippets == len(clip.streams["x"]) == 30
    np.testing.assert_allclose(clip.segments.bounds, [np.clip([300 - start, 310 - start], -1, 31)])
    assert clip.segments.lengths[0] >= 5
    np.testing.assert_array_equal(
        clip.subjects.counts, sample.subjects.counts[start : start + 30].clip(max=2)
    )


@pytest.mark.parametrize("snippets", [1, 7, 192, 500])
def test_resizing_is_torchs_linear_interpolation(snippets):
    sample = random_sample(np.random.default_rng(0), snippets)
    clip = clip_of(sample, ModelConfig(resize_to=192), AugmentConfig())
    expected = torch.nn.functional.interpolate(torch.tensor(sample.streams["x"].T[None]), 192, mode="linear")
    np.testing.assert_allclose(clip.streams["x"], expected[0].T, atol=2e-4)
    np.testing.assert_allclose(
        clip.segments.bounds, sample.segments.bounds / sample.timeline.duration_seconds * 192 - 0.5
    )


def test_the_caps_grow_with_the_video():
    timeline = TIMING.timeline("long", 50_000, None, None)
    probabilities = np.zeros((50_000, 1), np.float32)
    probabilities[::10] = 0.9
    outputs = [probabilities], [np.ones((50_000, 2), np.float32)], timeline
    assert len(decode_video(*outputs, DecodeConfig())) == 200
    assert len(decode_video(*outputs, DecodeConfig(caps_per_snippets=1000))) == 5000


def test_uncertain_spans_hide_edges_and_background_and_scores_weigh_positives():
    segments = [Segments.of([[2, 7]], [0], [0.5]), Segments.of([], [])]
    targets = assign_targets(
        segments, np.array([[10, 4]]), 1, [np.array([[5.5, 8.5]]), np.array([[-1, 0.5]])]
    )
    assert targets.weights.tolist() == [1, 1, 1, 1, 0.5, 0.5, 0, 0, 0, 1, 0, 1, 1, 1]
    assert targets.known_edges.tolist() == [[True, False]] * 2


@pytest.mark.parametrize("resize_to", [None, 50])
def test_at_any_speed_a_clips_features_and_segments_stay_in_step(resize_to):
    sample = random_sample(np.random.default_rng(0), 100)
    clock = np.arange(100, dtype=np.float32)[:, None]  # Each snippet shows its own place on the grid.
    middle = Segments.of(sample.timeline.to_seconds(np.array([[45.0, 55.0]])), [0])
    sample, lengths = replace(sample, streams={"x": clock}, segments=middle), []
    for seed in range(40):
        augment = AugmentConfig(max_speed_ratio=2, min_crop_ratio=0.8)
        clip = clip_of(sample, ModelConfig(resize_to=resize_to), augment, np.random.default_rng(seed))
        shown = np.interp(clip.segments.bounds[0], np.arange(clip.snippets), clip.streams["x"][:, 0])
        np.testing.assert_allclose(shown, [45, 55], atol=0.06 if resize_to else 1e-4)
        assert len(clip.subjects.counts) == clip.snippets
        lengths.append(clip.segments.lengths[0] * 100 / (resize_to or 100))
    assert 4.9 < min(lengths) < 6
    assert 16 < max(lengths) < 20

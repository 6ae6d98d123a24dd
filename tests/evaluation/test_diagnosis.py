from dataclasses import replace

import numpy as np
import pytest

from actspan.datasets.annotations import Annotations, Video
from actspan.evaluation import diagnosis
from actspan.evaluation.bootstrap import paired_interval, resampled_map
from actspan.evaluation.detections import Detections
from actspan.evaluation.scores import score
from actspan.temporal.segments import Segments


def random_case(seed, videos=8, jitter=1.0):
    layout, noise = np.random.default_rng(0), np.random.default_rng(seed)
    truth, found = [], {}
    for number in range(videos):
        bounds = np.sort(layout.uniform(0, 60, (4, 2)))
        labels = layout.integers(3, size=4)
        truth.append(Video(f"v{number}", segments=Segments.of(bounds, labels)))
        guesses = np.sort(np.tile(bounds, (3, 1)) + noise.normal(0, 4 * jitter, (12, 2)))
        found[f"v{number}"] = Segments.of(guesses, np.r_[labels, noise.integers(3, size=8)], noise.random(12))
    return Detections(list("abc"), found), Annotations(list("abc"), truth)


def test_each_kind_of_false_positive_and_each_miss():
    truth = Annotations(
        ["a", "b"], [Video("v", segments=Segments.of([[0, 10], [20, 22], [60, 90]], [0, 1, 0]))]
    )
    guesses = {
        "background": ([40, 45], 0),
        "correct": ([0, 10], 0),
        "duplicate": ([1, 10], 0),
        "poor bounds": ([0, 3], 0),
        "wrong class": ([20, 22], 0),
    }
    found = Segments.of(*zip(*guesses.values(), strict=True), [0.9, 0.8, 0.7, 0.6, 0.5])
    compared = score(Detections(["a", "b"], {"v": found}), truth, tiou="0.5").comparison
    kinds = diagnosis.kinds_of(compared)
    assert [diagnosis.KINDS[kind] for kind in kinds[0]] == list(guesses)
    assert diagnosis.map_costs(compared, kinds).tolist() == [0, 12.5, 0, 0, 0]
    assert diagnosis.misses_by_length(compared, 0.85) == [
        (2, 2, 1, 100, 100),
        (10, 10, 1, 100, 0),
        (30, 30, 1, 100, 100),
    ]
    assert diagnosis.precision_curves(compared)[0, 0].tolist() == [0.5] * 51 + [0] * 50


@pytest.mark.parametrize("seed", range(5))
def test_a_kinds_cost_is_what_deleting_it_gains(seed):
    found, truth = random_case(seed)
    scores = score(found, truth, tiou="0.5")
    kinds = diagnosis.kinds_of(scores.comparison)
    for kind, cost in list(enumerate(diagnosis.map_costs(scores.comparison, kinds)))[1:]:
        dropped = scores.comparison.found.scores[kinds[0] == kind]
        kept = {video: own[~np.isin(own.scores, dropped)] for video, own in found.videos.items()}
        assert score(
            replace(found, videos=kept), truth, tiou="0.5"
        ).average - scores.average == pytest.approx(cost)


@pytest.mark.parametrize("seed", range(5))
def test_a_resample_scores_as_copies_of_its_videos_do(seed):
    found, truth = random_case(seed)
    drawn = np.random.default_rng(seed).integers(8, size=3)
    copies = [replace(truth.videos[video], id=str(copy)) for copy, video in enumerate(drawn)]
    their_detections = {str(copy): found.videos[f"v{video}"] for copy, video in enumerate(drawn)}
    expected = score(replace(found, videos=their_detections), replace(truth, videos=copies)).average
    draws = np.bincount(drawn, minlength=8)[None]
    assert resampled_map(score(found, truth).comparison, draws) == pytest.approx([expected])


def test_the_interval_is_paired():
    good, poor = (score(*random_case(0, 60, jitter)) for jitter in (0.2, 2))
    assert paired_interval(good.comparison, good.comparison) == (0, 0)
    low, high = paired_interval(good.comparison, poor.comparison)
    assert 0 < low < good.average - poor.average < high

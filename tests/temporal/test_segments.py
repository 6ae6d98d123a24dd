import numpy as np
import pytest

from actspan.errors import ActspanError
from actspan.temporal.nms import soft_nms
from actspan.temporal.segments import Segments, overlap_pairs, tiou
from actspan.temporal.timeline import Timing


def random_segments(random, count):
    starts = random.uniform(-5, 60, count)
    bounds = np.stack([starts, starts + random.exponential(6, count)], 1)
    return Segments.of(bounds, random.integers(0, 3, count), random.random(count))


@pytest.mark.parametrize("seed", range(10))
def test_overlap_pairs_miss_no_overlap_and_cross_no_group(seed):
    random = np.random.default_rng(seed)
    pool, queries = random_segments(random, seed * 7), random_segments(random, 40)
    pool, queries = pool.with_bounds(pool.bounds.round()), queries.with_bounds(queries.bounds.round())
    query, member = overlap_pairs(pool.labels, pool.bounds, queries.labels, queries.bounds)
    overlapping = (tiou(queries.bounds[:, None], pool.bounds) > 0) & (queries.labels[:, None] == pool.labels)
    assert set(zip(*np.nonzero(overlapping), strict=True)) <= set(zip(query, member, strict=True))
    assert (queries.labels[query] == pool.labels[member]).all()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("per_class", [True, False])
def test_soft_nms_matches_the_plain_loop(seed, per_class):
    candidates = random_segments(np.random.default_rng(seed), seed * 20)
    scores, expected = candidates.scores.copy(), []
    while len(scores) and scores.max() >= 0.05 and len(expected) < 50:
        best = scores.argmax()
        expected.append([*candidates.bounds[best], candidates.labels[best], scores[best]])
        rivals = (candidates.labels == candidates.labels[best]) | (not per_class)
        scores *= np.exp(-((tiou(candidates.bounds[best], candidates.bounds) * rivals) ** 2) / 0.4)
        scores[best] = 0
    kept = soft_nms(candidates, sigma=0.4, min_score=0.05, max_count=50, per_class=per_class)
    np.testing.assert_allclose(
        np.column_stack([kept.bounds, kept.labels, kept.scores]), np.reshape(expected, (-1, 4))
    )


@pytest.mark.parametrize("seed", range(5))
def test_negative_scores_decay_towards_zero(seed):
    candidates = random_segments(np.random.default_rng(seed), 40)
    candidates = Segments.of(candidates.bounds, [0] * 40, candidates.scores - 0.6)
    scores, left = candidates.scores.copy(), list(range(40))
    while left:
        best = left.pop(scores[left].argmax())
        scores[left] *= np.exp(-(tiou(candidates.bounds[best], candidates.bounds[left]) ** 2) / 0.3)
    kept = soft_nms(candidates, sigma=0.3, min_score=-np.inf, max_count=40)
    np.testing.assert_allclose(kept.scores, np.sort(scores)[::-1])


def test_two_classes_on_the_same_bounds_both_survive():
    kept = soft_nms(Segments.of([[1, 4], [1, 4]], [0, 1], [0.9, 0.8]), sigma=0.5, min_score=0.01, max_count=9)
    assert kept.scores.tolist() == [0.9, 0.8]


def test_a_snippet_is_centred_in_its_window():
    timeline = Timing(stride_frames=4, window_frames=16).timeline("v", 72, 10.0, 30)
    np.testing.assert_allclose(timeline.to_seconds(np.array([0, 10])), [8 / 30, 48 / 30])
    assert timeline.to_grid(np.array(0.0)) == pytest.approx(-2)
    assert Timing(span=True).timeline("v", 4, 10.0, None).to_seconds(np.arange(4)).tolist() == [
        1.25,
        3.75,
        6.25,
        8.75,
    ]


def test_a_snippet_count_may_be_off_by_two():
    timing = Timing(stride_frames=4, window_frames=16, fps=30)
    assert [timing.timeline("v", count, 10.0, None).snippets for count in (70, 74)] == [70, 74]
    assert timing.timeline("shorter than its window", 1, 0.2, None).snippets == 1
    with pytest.raises(ActspanError, match=r"has 75 snippets.*gives 72"):
        timing.timeline("v", 75, 10.0, None)
    with pytest.raises(ActspanError, match=r"A stride of 8\.11 would fit"):
        timing.timeline("v", 36, 10.0, None)

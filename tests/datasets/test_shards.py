from dataclasses import replace

import numpy as np
import pytest

from actspan.datasets.annotations import Video
from actspan.datasets.shards import decode_sample, encode_sample
from tests.making import random_sample


@pytest.mark.parametrize("seed", range(25))
def test_a_sample_survives_the_round_trip(seed):
    random = np.random.default_rng(seed)
    sample = random_sample(random, int(random.integers(1, 200)), int(random.integers(1, 130)), seed % 9)
    name = "".join(random.choice(list("a./\\<>\"'= é走\n"), 30))
    sample = replace(
        sample, subjects=sample.subjects if seed % 4 else None, segments=sample.segments if seed % 3 else None
    )
    labels = sample.segments and [0, 1, 2]
    back = decode_sample(
        b"".join(
            encode_sample(seed, sample, Video(name, segments=sample.segments, labels=labels), list("abc"))
        )
    )
    assert (back.video, back.timeline, back.labels) == (name, sample.timeline, labels)
    np.testing.assert_equal(back.streams, sample.streams)
    for part in ("subjects", "segments"):
        ours, expected = getattr(back, part), getattr(sample, part)
        np.testing.assert_equal(ours and vars(ours), expected and vars(expected))

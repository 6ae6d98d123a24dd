import numpy as np
import pytest

from actspan.temporal.timeline import Timing


@pytest.mark.parametrize("seed", range(25))
def test_snippets_are_centred_on_their_frames_and_seconds_come_back(seed):
    random = np.random.default_rng(seed)
    stride, window, fps = *random.integers(1, 65, 2).tolist(), random.choice([5, 23.976, 25, 29.97, 60])
    frames = int(random.integers(window, 10**6))
    firsts = np.arange(0, frames - window + 1, stride)
    timeline = Timing(stride_frames=stride, window_frames=window).timeline(
        "v", len(firsts), frames / fps, fps
    )
    np.testing.assert_allclose(timeline.to_seconds(np.arange(len(firsts))), (firsts + window / 2) / fps)
    resized, seconds = timeline.resized(192), random.uniform(0, frames / fps, 9)
    assert resized.to_seconds(np.array([-0.5, 191.5])) == pytest.approx([0, (firsts[-1] + window) / fps])
    for own in (timeline, resized):
        np.testing.assert_allclose(own.to_seconds(own.to_grid(seconds)), seconds)

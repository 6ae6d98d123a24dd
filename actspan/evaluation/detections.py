"""Many videos' detections."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from actspan.console import aligned
from actspan.temporal.segments import Segments, join_segments

# The label that a class-agnostic model gives to everything.
ANY_ACTION = "any action"


@dataclass(frozen=True)
class Detections:
    classes: list[str]
    videos: dict[str, Segments]  # in seconds
    score_threshold: float = 0.0  # below this, a detection is more likely wrong than useful
    external_data: dict[str, Any] = field(default_factory=lambda: {"used": False})

    def rows(self, min_score: float = -np.inf) -> Iterator[tuple[str, float, float, str, float]]:
        """(video, start, end, label, score) for each detection."""
        for video, segments in self.videos.items():
            for (start, end), label, score in plain(segments[segments.scores >= min_score]):
                yield video, start, end, self.classes[label], score

    def confident(self) -> Iterator[tuple[str, float, float, str, float]]:
        """The `rows` that reach the threshold, each video's in order of time."""
        by_time = {
            video: own[np.argsort(own.bounds[:, 0], kind="stable")] for video, own in self.videos.items()
        }
        return Detections(self.classes, by_time).rows(self.score_threshold)

    def __str__(self) -> str:
        rows = [
            (video, f"{start:.2f}", f"{end:.2f}", label, f"{score:.3f}")
            for video, start, end, label, score in self.confident()
        ]
        if not rows:
            return f"No action scores {self.score_threshold:.3f} or more."
        return aligned([("video", "start", "end", "label", "score"), *rows], left=(0, 3))


def stacked(videos: Mapping[str, Segments]) -> tuple[Segments, np.ndarray]:
    """All the segments, and the place among `videos` that each is from."""
    counts = [len(segments) for segments in videos.values()]
    return join_segments(list(videos.values())), np.repeat(np.arange(len(counts)), counts)


def plain(segments: Segments) -> Iterator[tuple[list[float], int, float]]:
    return zip(segments.bounds.tolist(), segments.labels.tolist(), segments.scores.tolist(), strict=True)

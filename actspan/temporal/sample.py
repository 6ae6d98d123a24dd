"""One video's features, as models receive them."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from actspan.schema import Strict
from actspan.temporal.extraction import Extraction
from actspan.temporal.segments import Segments, positions_within, starts_of
from actspan.temporal.timeline import Timeline, Timing

MAX_SUBJECTS = 8
DEFAULT_STREAM = "features"


@dataclass(frozen=True)
class Subjects:
    """The people in each snippet, largest first. Snippets lie end to end, with no empty slots."""

    counts: np.ndarray  # [snippets] int
    tokens: np.ndarray  # [counts.sum(), width]
    boxes: np.ndarray  # [counts.sum(), 4]: x1, y1, x2, y2, as fractions of the frame

    def take(self, snippets: np.ndarray, at_most: int = MAX_SUBJECTS) -> "Subjects":
        """The `at_most` largest subjects of each of these snippets."""
        stored = self.counts.astype(np.int64)
        counts = np.minimum(stored[snippets], at_most)
        rows = np.repeat(starts_of(stored)[snippets], counts) + positions_within(counts)
        return Subjects(counts, self.tokens[rows], self.boxes[rows])


class Precomputed(Protocol):
    """What a method has made of a video once, to train on at every step."""

    @property
    def size_bytes(self) -> int: ...


@dataclass(frozen=True)
class Sample:
    video: str
    timeline: Timeline
    streams: dict[str, np.ndarray]  # each [snippets, width]
    subjects: Subjects | None = None
    segments: Segments | None = None  # in seconds; None if the video is not annotated
    labels: list[int] | None = None  # the classes that it contains
    uncertain: np.ndarray | None = None  # [spans, 2] in seconds: where pseudo segments are not to be trusted
    precomputed: Precomputed | None = None

    def window(self, start: int, stop: int) -> "Sample":
        """The features of some snippets, as if they were a whole video."""
        chosen = np.arange(start, min(stop, self.timeline.snippets))
        streams = {name: rows[start:stop] for name, rows in self.streams.items()}
        subjects = self.subjects and self.subjects.take(chosen)
        return Sample(self.video, replace(self.timeline, snippets=len(chosen)), streams, subjects)

    def with_streams(self, widths: dict[str, int]) -> "Sample":
        """The same channels, in order, cut into these streams."""
        if widths.keys() == self.streams.keys():
            return self
        parts = np.split(
            np.concatenate(list(self.streams.values()), axis=1), np.cumsum(list(widths.values())), axis=1
        )
        return replace(self, streams=dict(zip(widths, parts, strict=False)))


class FeatureSpec(Strict):
    """What a dataset's samples hold, and so what a model trained on it expects."""

    streams: dict[str, int]  # widths, in the order in which they are joined
    timing: Timing
    snippet_seconds: float  # the median step
    video_fps: float | None = None  # if all the videos share one
    subject_stream: str | None = None  # the stream whose maps gave the subject tokens
    frame_size: tuple[int, int] | None = None  # the boxes' frame: width and height in pixels
    extraction: Extraction | None = None  # None: the features came from files

    @property
    def width(self) -> int:
        return sum(self.streams.values())

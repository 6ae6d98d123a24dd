"""The only place where snippets become seconds."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from actspan.errors import ActspanError
from actspan.schema import Strict

# Extractors disagree on how to treat the last, incomplete window.
SNIPPET_COUNT_TOLERANCE = 2


@dataclass(frozen=True)
class Timeline:
    """Snippet i is centred at `offset_seconds + i * step_seconds`. A position on that scale is a `grid`."""

    offset_seconds: float
    step_seconds: float
    snippets: int
    duration_seconds: float

    @property
    def margin_snippets(self) -> float:
        """How far a snippet's window reaches either side of its centre."""
        return self.offset_seconds / self.step_seconds

    def to_grid(self, seconds: np.ndarray) -> np.ndarray:
        return (seconds - self.offset_seconds) / self.step_seconds

    def to_seconds(self, grid: np.ndarray) -> np.ndarray:
        return self.offset_seconds + grid * self.step_seconds

    def resized(self, snippets: int) -> "Timeline":
        """The same stretch of video, divided evenly."""
        step_seconds = ((self.snippets - 1) * self.step_seconds + 2 * self.offset_seconds) / snippets
        return Timeline(step_seconds / 2, step_seconds, snippets, self.duration_seconds)

    def at_speed(self, ratio: float) -> "Timeline":
        """From the same first snippet, in steps that are `ratio` times as long."""
        snippets = math.floor((self.snippets - 1) / ratio) + 1
        return Timeline(self.offset_seconds, self.step_seconds * ratio, snippets, self.duration_seconds)


class Timing(Strict):
    """How features were cut from video: by a sliding window, or evenly across its `span`."""

    stride_frames: PositiveFloat | None = None
    window_frames: PositiveFloat | None = None
    fps: PositiveFloat | None = None  # None: each video's own
    span: bool = False

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        sliding = [self.stride_frames is not None, self.window_frames is not None]
        if any(sliding) if self.span else not all(sliding):
            raise ValueError("give either --stride and --window, in frames, or --span")
        return self

    def __str__(self) -> str:
        if self.span:
            return "snippets span each video evenly"
        rate = f"{self.fps:g} fps" if self.fps else "each video's own fps"
        return f"stride {self.stride_frames:g}, window {self.window_frames:g}, {rate}"

    def timeline(
        self, video: str, snippets: int, duration_seconds: float | None, video_fps: float | None
    ) -> Timeline:
        if self.stride_frames is None or self.window_frames is None:
            if duration_seconds is None:
                raise ActspanError(f"Video {video!r} has no annotated duration, which --span needs.")
            step_seconds = duration_seconds / snippets
            return Timeline(step_seconds / 2, step_seconds, snippets, duration_seconds)

        stride, window, fps = self.stride_frames, self.window_frames, self.fps or video_fps
        if fps is None:
            raise ActspanError(f"Video {video!r} has no annotated fps. Give the features' rate with --fps.")
        if duration_seconds is None:
            duration_seconds = ((snippets - 1) * stride + window) / fps
        frames = round(duration_seconds * fps)
        expected = max(1, math.floor((frames - window) / stride) + 1)
        if abs(snippets - expected) > SNIPPET_COUNT_TOLERANCE:
            fitting = (frames - window) / max(snippets - 1, 1)
            remedy = f"A stride of {fitting:.3g} would fit" if fitting > 0 else "No stride would fit"
            raise ActspanError(
                f"Video {video!r} has {snippets} snippets, but {duration_seconds:g} s at {fps:g} fps with "
                f"stride {stride:g} and window {window:g} gives {expected}. {remedy}: check --stride, "
                "--window and --fps, and that time is the array's first axis."
            )
        return Timeline(window / 2 / fps, stride / fps, snippets, duration_seconds)

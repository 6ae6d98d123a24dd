"""Slides the window over a decoded video, and prepares the pictures that each snippet needs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from av.video.reformatter import VideoReformatter

from actspan.video.decoding import Showing
from actspan.video.flow import FlowPainter

Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class Snippet:
    """Pictures are [height, width, 3] uint8. Snippets that share a frame share its arrays."""

    frames: list[int]  # the video's own numbers for those that the encoder sees
    rgb: list[np.ndarray]
    flow: list[np.ndarray]  # empty without flow
    centre_frame: int
    centre_size: Size  # of the upright frame
    centre_fps: float  # the video's rate so far
    centre_picture: np.ndarray | None  # for the detector


@dataclass(frozen=True)
class Window:
    stride_ticks: int
    length_ticks: int
    seen_ticks: list[int]  # from the window's start: those that the encoder sees
    size_pixels: int
    with_flow: bool
    detector_size: Callable[[Size], Size] | None


class Slider:
    """Holds one window of decoded frames, so memory does not grow with the video."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self.duration_seconds = 0.0  # so far
        # Each keeps its scaling tables from frame to frame.
        self.rgb_scaler, self.grey_scaler, self.detector_scaler = (VideoReformatter() for _ in range(3))
        self.painter = FlowPainter()

    def slide(self, showings: Iterable[Showing]) -> Iterator[Snippet]:
        """A video shorter than the window gives one snippet, padded with its last frame."""
        length, stride = self.window.length_ticks, self.window.stride_ticks
        recent: deque[_Pictures] = deque(maxlen=length)
        for showing in showings:
            self.duration_seconds, pictures = showing.end_seconds, _Pictures(showing, self)
            for tick in showing.ticks:
                recent.append(pictures)
                if len(recent) == length and (tick + 1 - length) % stride == 0:
                    yield self._snippet(list(recent))
        if len(recent) < length:
            yield self._snippet([*recent, *[pictures] * (length - len(recent))])

    def _snippet(self, ticks: list["_Pictures"]) -> Snippet:
        seen, centre = [ticks[tick] for tick in self.window.seen_ticks], ticks[len(ticks) // 2]
        frame = centre.showing.frame
        return Snippet(
            [own.showing.frame.number for own in seen],
            [own.rgb for own in seen],
            [own.flow for own in seen if self.window.with_flow],
            frame.number,
            frame.size,
            (frame.number + 1) / max(centre.showing.end_seconds, 1e-3),
            centre.for_detector,
        )


@dataclass
class _Pictures:
    """One frame's, each made at most once."""

    showing: Showing
    slider: Slider

    @cached_property
    def rgb(self) -> np.ndarray:
        return self.showing.frame.pixels(self.slider.rgb_scaler, self._square)

    @cached_property
    def flow(self) -> np.ndarray:
        frame, neighbour = self.showing.frame, self.showing.neighbour
        own, other = (one.pixels(self.slider.grey_scaler, self._square, "gray") for one in (frame, neighbour))
        return self.slider.painter.paint(own, other, neighbour.seconds - frame.seconds)

    @cached_property
    def for_detector(self) -> np.ndarray | None:
        frame, fitted = self.showing.frame, self.slider.window.detector_size
        return frame.pixels(self.slider.detector_scaler, fitted(frame.size)) if fitted else None

    @property
    def _square(self) -> Size:
        return self.slider.window.size_pixels, self.slider.window.size_pixels

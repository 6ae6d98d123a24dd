"""Decodes a video by its timestamps, onto a clock that ticks at a steady rate."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from actspan.errors import UnreadableVideoError

# Playlists and scripts are left out: they would have FFmpeg open other files, or addresses.
CONTAINERS = "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg"
MAX_PIXELS = 8192 * 8192
MAX_SECONDS = 48 * 3600
# Headers and timestamps disagree a little in sound files too.
MISSING_SECONDS, MISSING_SHARE = 1.0, 0.02
USUAL_FPS = 30


@dataclass(frozen=True)
class Frame:
    number: int  # in the order shown, from 0
    seconds: float
    picture: av.VideoFrame

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, upright."""
        sides = self.picture.width, self.picture.height
        return sides[::-1] if self._quarter_turns % 2 else sides

    def pixels(self, scaler: VideoReformatter, size: tuple[int, int], colours: str = "rgb24") -> np.ndarray:
        """[height, width, 3] uint8, or [height, width] for `gray`: the whole frame, upright and resized."""
        width, height = size[::-1] if self._quarter_turns % 2 else size
        scaled = scaler.reformat(self.picture, width, height, colours, interpolation="BICUBIC", threads=1)
        return np.ascontiguousarray(np.rot90(scaled.to_ndarray(), self._quarter_turns))

    @property
    def _quarter_turns(self) -> int:
        return round(self.picture.rotation / 90) % 4


@dataclass(frozen=True)
class Showing:
    """A frame, and the ticks in whose middle it is on screen. A fast video's frames often have none."""

    frame: Frame
    neighbour: Frame  # the next frame; for the last, the one before, if there is one
    ticks: range
    end_seconds: float


def showings(path: Path, ticks_per_second: float) -> Iterator[Showing]:
    try:
        options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
        with av.open(f"file:{path}", container_options=options, metadata_errors="ignore") as container:
            yield from _on_the_clock(container, ticks_per_second)
    except av.FFmpegError as error:
        raise UnreadableVideoError(f"it is damaged, or not a video ({error.strerror})") from error


def _on_the_clock(container: av.container.InputContainer, ticks_per_second: float) -> Iterator[Showing]:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
        raise UnreadableVideoError("it has no video track")
    if stream.codec_context is None:
        raise UnreadableVideoError("FFmpeg has no decoder for its codec")
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
    stream.thread_type = "AUTO"
    tick = 0

    def shown_until(frame: Frame, neighbour: Frame, end_seconds: float) -> Showing:
        nonlocal tick
        if end_seconds > MAX_SECONDS:
            raise UnreadableVideoError(f"it is over {MAX_SECONDS // 3600} hours long, so cut it into parts")
        ticks = range(tick, max(tick, math.ceil(end_seconds * ticks_per_second - 0.5 - 1e-6)))
        tick = ticks.stop
        return Showing(frame, neighbour, ticks, end_seconds)

    earlier = last = None
    for frame in _frames(container, stream):
        if last:
            yield shown_until(last, frame, frame.seconds)
        earlier, last = last, frame
    if last is None:
        raise UnreadableVideoError("it has no frames")
    end_seconds = last.seconds + _length_seconds(last.picture, stream)
    declared_seconds = _declared_seconds(container, stream)
    if declared_seconds - end_seconds > max(MISSING_SECONDS, MISSING_SHARE * declared_seconds):
        raise UnreadableVideoError(f"it is cut short, at {end_seconds:.1f} s of {declared_seconds:.1f} s")
    yield shown_until(last, earlier or last, end_seconds)


def _frames(container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[Frame]:
    """Time 0 is where a player starts. A frame whose stamp is missing or goes back follows the one before."""
    origin_seconds = (container.start_time or 0) / av.time_base
    # AVI stamps the order of decoding, which is not the order of showing.
    is_stamped = container.format.name != "avi" or not stream.codec_context.has_b_frames
    last = None
    for number, picture in enumerate(container.decode(stream)):
        seconds = None if picture.pts is None or not is_stamped else picture.time - origin_seconds
        if seconds is None or (last and seconds < last.seconds):
            seconds = last.seconds + _length_seconds(last.picture, stream) if last else 0.0
        yield (last := Frame(number, seconds, picture))


def _length_seconds(picture: av.VideoFrame, stream: av.VideoStream) -> float:
    stamped = picture.duration * (stream.time_base or Fraction(0))
    return float(stamped or 1 / (stream.guessed_rate or Fraction(USUAL_FPS)))


def _declared_seconds(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    """The video track's length by its header, or 0. The container's own covers the sound too."""
    if container.format.name == "avi":
        return float(stream.frames * (stream.time_base or 0))
    if stream.duration:
        return float(stream.duration * (stream.time_base or 0))
    if clock := re.fullmatch(r"(\d+):(\d+):(\d+(?:\.\d+)?)", stream.metadata.get("DURATION", "")):  # Matroska
        hours, minutes, seconds = map(float, clock.groups())
        return 3600 * hours + 60 * minutes + seconds - (container.start_time or 0) / av.time_base
    return 0.0

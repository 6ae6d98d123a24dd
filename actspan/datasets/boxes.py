"""People's boxes, frame by frame, from a CSV file."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from actspan.console import note
from actspan.datasets.folders import without_video_suffix
from actspan.datasets.tables import read_table
from actspan.errors import ActspanError, listing
from actspan.storage import Location

CORNERS = ("x1", "y1", "x2", "y2")
# Detectors overshoot the frame a little. A box that is mostly outside means another frame size.
MAX_SHARE_MOSTLY_OUTSIDE = 0.1


@dataclass(frozen=True)
class FrameBoxes:
    frames: np.ndarray  # [boxes] int64, ascending
    corners: np.ndarray  # [boxes, 4] float32: x1, y1, x2, y2, as fractions of the frame


@dataclass(frozen=True)
class PixelBoxes:
    frames: np.ndarray  # [boxes] int64, ascending
    corners: np.ndarray  # [boxes, 4]: x1, y1, x2, y2
    source: str  # the file and video, for messages


NO_BOXES = FrameBoxes(np.zeros(0, np.int64), np.zeros((0, 4), np.float32))


def parse_frame_size(text: str) -> tuple[int, int]:
    width, _, height = (part.strip() for part in text.lower().partition("x"))
    if not (width.isdecimal() and height.isdecimal() and int(width) and int(height)):
        raise ActspanError(f"--frame-size {text!r} is not WIDTHxHEIGHT in pixels, such as 320x240.")
    return int(width), int(height)


def read_boxes(location: Location, videos: Sequence[str]) -> dict[str, PixelBoxes]:
    """The boxes of each of these videos, which may be none. All are used, whatever their `score`."""
    table = read_table(location, [("video", "frame", *CORNERS)])
    table.require(table.columns["video"].to_numpy() != "", "video", "is empty")
    frames = table.numbers("frame", whole=True)
    table.require(frames >= 0, "frame", "is negative")
    pixels = np.stack([table.numbers(corner) for corner in CORNERS], axis=1)
    for axis, name in enumerate("xy"):
        fault = f"is less than {name}1: boxes are two corners, not a corner and a size"
        table.require(pixels[:, axis + 2] >= pixels[:, axis], f"{name}2", fault)

    names = table.columns["video"].combine_chunks().dictionary_encode()
    wanted = set(videos)
    place_of: dict[str, int] = {}
    ids = [name if name in wanted else without_video_suffix(name) for name in names.dictionary.to_pylist()]
    place_of_name = np.array([place_of.setdefault(video, len(place_of)) for video in ids], np.int64)
    place_of_row = place_of_name[names.indices]
    order = np.lexsort((frames, place_of_row))
    rows = dict(zip(place_of, np.split(order, np.bincount(place_of_row).cumsum()), strict=False))
    without = [video for video in videos if video not in rows]
    if rows and len(without) == len(videos):
        raise ActspanError(f"{location} has boxes for {listing(rows, 3)}, and none for {listing(videos, 3)}.")
    if without:
        note(f"{location} has no box for {listing(without, 3)}, so no snippet there has a subject.")
    if unused := sorted(rows.keys() - wanted):
        note(f"{location} also has boxes for other videos, which are not used: {listing(unused, 3)}.")
    return {
        video: PixelBoxes(frames[own].astype(np.int64), pixels[own], f"{location}, video {video!r}")
        for video in videos
        for own in [rows.get(video, order[:0])]
    }


def in_frame(boxes: PixelBoxes, frame_size: tuple[int, int]) -> FrameBoxes:
    """As fractions of a frame of this width and height, cut to it."""
    pixels = boxes.corners
    if len(pixels) and pixels.max() < 2 < min(frame_size):
        raise ActspanError(
            f"{boxes.source}: the boxes are fractions of the frame. Give pixels or, with feature files, "
            "--frame-size 1x1."
        )
    fractions = pixels / np.tile(frame_size, 2)
    corners = fractions.clip(0, 1).astype(np.float32)
    outside = int((area(corners) < area(fractions) / 2).sum())
    if outside > max(1, MAX_SHARE_MOSTLY_OUTSIDE * len(corners)):
        raise ActspanError(
            f"{boxes.source}: {outside} of {len(corners)} boxes lie mostly outside a "
            f"{frame_size[0]}x{frame_size[1]} frame; they reach {pixels[:, 2].max():g}x"
            f"{pixels[:, 3].max():g}. Check the size of the frame that they refer to."
        )
    visible = area(corners) > 0
    return FrameBoxes(boxes.frames[visible], corners[visible])


def area(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])

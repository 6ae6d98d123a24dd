"""People's boxes, frame by frame, from a CSV file."""

from dataclasses import dataclass

import numpy as np

from actspan.datasets.tables import read_table
from actspan.errors import ActspanError
from actspan.storage import Location

CORNERS = ("x1", "y1", "x2", "y2")
# Detectors overshoot the frame a little. A box that is mostly outside means another frame size.
MAX_SHARE_MOSTLY_OUTSIDE = 0.1


@dataclass(frozen=True)
class FrameBoxes:
    frames: np.ndarray  # [boxes] int64, ascending
    corners: np.ndarray  # [boxes, 4] float32: x1, y1, x2, y2, as fractions of the frame


NO_BOXES = FrameBoxes(np.zeros(0, np.int64), np.zeros((0, 4), np.float32))


def parse_frame_size(text: str) -> tuple[int, int]:
    width, _, height = (part.strip() for part in text.lower().partition("x"))
    if not (width.isdecimal() and height.isdecimal() and int(width) and int(height)):
        raise ActspanError(f"--frame-size {text!r} is not WIDTHxHEIGHT in pixels, such as 320x240.")
    return int(width), int(height)


def read_boxes(location: Location, frame_size: tuple[int, int]) -> dict[str, FrameBoxes]:
    """Each video's boxes, cut to the frame. All are used, whatever their `score`."""
    table = read_table(location, ("video", "frame", *CORNERS))
    table.require(table.columns["video"].to_numpy() != "", "video", "is empty")
    frames = table.numbers("frame", whole=True)
    table.require(frames >= 0, "frame", "is negative")
    pixels = np.stack([table.numbers(corner) for corner in CORNERS], axis=1)
    for axis, name in enumerate("xy"):
        fault = f"is less than {name}1: boxes are two corners, not a corner and a size"
        table.require(pixels[:, axis + 2] >= pixels[:, axis], f"{name}2", fault)
    if len(pixels) and pixels.max() < 2 < min(frame_size):
        raise ActspanError(f"{location} holds fractions of the frame, not pixels. Use --frame-size 1x1.")
    fractions = pixels / np.tile(frame_size, 2)
    corners = fractions.clip(0, 1).astype(np.float32)
    outside = int((area(corners) < area(fractions) / 2).sum())
    if outside > max(1, MAX_SHARE_MOSTLY_OUTSIDE * len(corners)):
        raise ActspanError(
            f"{location}: {outside} of {len(corners)} boxes lie mostly outside a "
            f"{frame_size[0]}x{frame_size[1]} "
            f"frame; they reach {pixels[:, 2].max():g}x{pixels[:, 3].max():g}. Check --frame-size."
        )

    videos = table.columns["video"].combine_chunks().dictionary_encode()
    video_of_row = videos.indices.to_numpy()
    rows = np.lexsort((frames, video_of_row))
    rows = rows[area(corners[rows]) > 0]
    ends = np.searchsorted(video_of_row[rows], np.arange(len(videos.dictionary)), side="right")
    return {
        video: FrameBoxes(frames[own].astype(np.int64), corners[own])
        for video, own in zip(videos.dictionary.to_pylist(), np.split(rows, ends), strict=False)
    }


def area(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])

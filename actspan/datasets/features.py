"""The checked sample that a video's arrays of features make."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from actspan.datasets.annotations import Video
from actspan.datasets.boxes import NO_BOXES, FrameBoxes
from actspan.datasets.layouts import StoredArray
from actspan.datasets.subjects import pool_maps, rank_subjects
from actspan.errors import ActspanError, listing
from actspan.temporal.sample import Sample, Subjects
from actspan.temporal.timeline import SNIPPET_COUNT_TOLERANCE, Timing

# Stream names become the extensions of tar members, which WebDataset lower-cases.
STREAM_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")
MAP_CHUNK_VALUES, CHECK_CHUNK_VALUES = 1 << 22, 1 << 20


@dataclass(frozen=True)
class SampleReader:
    timing: Timing
    boxes: Mapping[str, FrameBoxes] | None = None

    def read(self, video: Video, files: Mapping[str, StoredArray]) -> tuple[Sample, str | None]:
        """The sample, and the stream that gave its subjects: with boxes, the first that is a map."""
        arrays = {stream: _read_features(file) for stream, file in files.items()}
        lengths = {files[stream]: len(array) for stream, array in arrays.items()}
        snippets = min(lengths.values())
        # Flow is often a snippet short of RGB. Spanning streams that differ would be out of step.
        if max(lengths.values()) - snippets > (0 if self.timing.span else SNIPPET_COUNT_TOLERANCE):
            found = ", ".join(f"{file} has {length}" for file, length in lengths.items())
            raise ActspanError(f"The streams of video {video.id!r} differ in snippets: {found}.")
        timeline = self.timing.timeline(video.id, snippets, video.duration_seconds, video.fps)

        counts, corners = rank_subjects(NO_BOXES, timeline, fps=1)
        subject_stream = None
        if self.boxes is not None:
            subject_stream = next((stream for stream, array in arrays.items() if array.ndim == 4), None)
            if subject_stream is None:
                raise ActspanError(
                    f"Boxes need spatial maps (T, H, W, D), but {listing(files.values())} is pooled, (T, D)."
                )
            if (fps := video.fps or self.timing.fps) is None:
                raise ActspanError(f"Video {video.id!r} has no fps to place its boxes' frames. Give --fps.")
            counts, corners = rank_subjects(self.boxes.get(video.id, NO_BOXES), timeline, fps)

        streams, subjects = {}, None
        for stream, array in arrays.items():
            rows = array[:snippets]
            dtype = np.float16 if array.dtype == np.float16 else np.float32
            with np.errstate(all="ignore"):  # What overflows is reported below.
                if stream == subject_stream:
                    rows, tokens = _pool_in_chunks(rows, counts, corners)
                    subjects = Subjects(counts, tokens.astype(dtype), corners)
                elif array.ndim == 4:
                    rows = rows.mean((1, 2), dtype=np.float32)
                streams[stream] = rows.astype(dtype, copy=False)
            _require_finite(streams[stream], files[stream], video.id)
        return Sample(video.id, timeline, streams, subjects, video.segments), subject_stream


def _read_features(file: StoredArray) -> np.ndarray:
    array = file.read()
    if array.ndim not in (2, 4) or not array.size:
        raise ActspanError(
            f"{file} has shape {array.shape}. Features are (T, D) or (T, H, W, D), and not empty."
        )
    return array


def _pool_in_chunks(
    maps: np.ndarray, counts: np.ndarray, corners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A long video's maps run to gigabytes, and pooling needs them in float32."""
    cuts = np.arange(0, len(maps), max(1, MAP_CHUNK_VALUES // maps[0].size))[1:]
    pieces = np.split(maps, cuts), np.split(counts, cuts), np.split(corners, np.cumsum(counts)[cuts - 1])
    scenes, tokens = zip(*map(pool_maps, *pieces), strict=True)
    return np.concatenate(scenes), np.concatenate(tokens)


def _require_finite(rows: np.ndarray, file: StoredArray, video: str) -> None:
    chunk = max(1, CHECK_CHUNK_VALUES // rows.shape[1])
    if not all(np.isfinite(rows[first : first + chunk]).all() for first in range(0, len(rows), chunk)):
        finite = np.isfinite(rows).all(1)
        raise ActspanError(
            f"{file}: video {video!r} has NaN or infinite features, first in snippet {np.argmin(finite)}. "
            "Extract it again, or leave it out."
        )

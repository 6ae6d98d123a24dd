"""Folders of feature files, and the checked samples that they make."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from actspan import storage
from actspan.datasets.annotations import Video
from actspan.datasets.arrays import SUFFIXES, read_array
from actspan.datasets.boxes import NO_BOXES, FrameBoxes
from actspan.datasets.subjects import pool_maps, rank_subjects
from actspan.errors import ActspanError, listing
from actspan.storage import Location
from actspan.temporal.sample import Sample, Subjects
from actspan.temporal.timeline import SNIPPET_COUNT_TOLERANCE, Timing

# Stream names become the extensions of tar members, which WebDataset lower-cases.
STREAM_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")
MAP_CHUNK_VALUES = 1 << 22


class FeatureFolder:
    """Finds `VIDEO.npy` or `VIDEO.npz` in a folder or its subfolders."""

    def __init__(self, location: Location) -> None:
        if not storage.is_folder(location):
            raise ActspanError(f"{location} is not a folder. Features are one .npy or .npz file per video.")
        self.location = location
        self.videos: list[str] = []
        self._files: dict[str, list[str]] = defaultdict(list)
        for name in sorted(storage.sizes(location, depth=None)):
            path = PurePosixPath(name)
            if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
                self.videos.append(name[: -len(path.suffix)])
                for key in {self.videos[-1], path.stem}:
                    self._files[key].append(name)

    def find(self, video: str) -> str | None:
        # ActivityNet's files have a prefix that its annotations lack.
        names = self._files.get(video) or self._files.get(f"v_{video}", [])
        if len(names) > 1:
            raise ActspanError(f"{self.location} has several files for video {video!r}: {listing(names)}.")
        return storage.join(self.location, names[0]) if names else None


@dataclass(frozen=True)
class SampleReader:
    timing: Timing
    boxes: Mapping[str, FrameBoxes] | None = None

    def read(self, video: Video, files: Mapping[str, str]) -> tuple[Sample, str | None]:
        """The sample, and the stream that gave its subjects: with boxes, the first that is a map."""
        arrays = {stream: _read_features(file, stream) for stream, file in files.items()}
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


def _read_features(file: str, stream: str) -> np.ndarray:
    array = read_array(file, stream)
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


def _require_finite(rows: np.ndarray, file: str, video: str) -> None:
    finite = np.isfinite(rows).all(1)
    if not finite.all():
        raise ActspanError(
            f"{file}: video {video!r} has NaN or infinite features, first in snippet {np.argmin(finite)}. "
            "Extract it again, or leave it out."
        )

"""Many videos' detections, and their files: ActivityNet's results JSON, or Parquet."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from pydantic import ConfigDict, FiniteFloat, with_config
from typing_extensions import TypedDict

from actspan import storage
from actspan.console import aligned
from actspan.datasets.annotations import Name, Span
from actspan.documents import read_json, validated
from actspan.errors import ActspanError
from actspan.storage import Location
from actspan.temporal.segments import Segments, join_segments

VERSION = "actspan 1"
SUFFIXES = (".json", ".parquet")
MAX_PARQUET_ROWS = 100_000_000
PARQUET_COLUMNS = ("video", "start", "end", "label", "score")


@dataclass(frozen=True)
class Detections:
    classes: list[str]
    videos: dict[str, Segments]  # in seconds
    score_threshold: float = 0.0  # below this, a detection is more likely wrong than useful
    external_data: dict[str, Any] = field(default_factory=lambda: {"used": False})

    def rows(self, min_score: float = -np.inf) -> Iterator[tuple[str, float, float, str, float]]:
        """(video, start, end, label, score) for each detection."""
        for video, segments in self.videos.items():
            for (start, end), label, score in _plain(segments[segments.scores >= min_score]):
                yield video, start, end, self.classes[label], score

    def __str__(self) -> str:
        rows = [("video", "start", "end", "label", "score")]
        by_time = {
            video: own[np.argsort(own.bounds[:, 0], kind="stable")] for video, own in self.videos.items()
        }
        for video, start, end, label, score in Detections(self.classes, by_time).rows(self.score_threshold):
            rows.append((video, f"{start:.2f}", f"{end:.2f}", label, f"{score:.3f}"))
        return aligned(rows, left=(0, 3))


@with_config(ConfigDict(coerce_numbers_to_str=True))
class _Detection(TypedDict):
    label: Name
    score: FiniteFloat
    segment: Span


def require_known_suffix(location: Location) -> None:
    if not str(location).lower().endswith(SUFFIXES):
        raise ActspanError(f"{location}: a detections file must end in {' or '.join(SUFFIXES)}.")


def read_detections(location: Location) -> Detections:
    if str(location).lower().endswith(".parquet"):
        return _read_parquet(location)
    content = read_json(location)
    if not isinstance(content, dict) or "results" not in content:
        raise ActspanError(
            f'{location} has no "results". Detections look like {{"results": {{"VIDEO": '
            '[{"label": "run", "score": 0.9, "segment": [1.0, 3.5]}]}}.'
        )
    index_of: dict[str, int] = {}
    videos = {
        video: Segments.of(
            [one["segment"] for one in found],
            [index_of.setdefault(one["label"], len(index_of)) for one in found],
            [one["score"] for one in found],
        )
        for video, found in validated(dict[str, list[_Detection]], content["results"], location).items()
    }
    return Detections(list(index_of), videos)


def write_detections(detections: Detections, location: Location) -> None:
    require_known_suffix(location)
    is_parquet = str(location).lower().endswith(".parquet")
    storage.write(location, _parquet_bytes(detections) if is_parquet else _json_chunks(detections))


def stacked(videos: Mapping[str, Segments]) -> tuple[Segments, np.ndarray]:
    """All the segments, and the place among `videos` that each is from."""
    counts = [len(segments) for segments in videos.values()]
    return join_segments(list(videos.values())), np.repeat(np.arange(len(counts)), counts)


def _plain(segments: Segments) -> Iterator[tuple[list[float], int, float]]:
    return zip(segments.bounds.tolist(), segments.labels.tolist(), segments.scores.tolist(), strict=True)


def _json_chunks(detections: Detections) -> Iterator[bytes]:
    head = json.dumps({"version": VERSION, "external_data": detections.external_data})
    yield head.removesuffix("}").encode() + b', "results": {'
    for place, (video, segments) in enumerate(detections.videos.items()):
        found = [
            {"label": detections.classes[label], "score": score, "segment": bounds}
            for bounds, label, score in _plain(segments)
        ]
        yield f"{',' if place else ''}\n{json.dumps(video)}: {json.dumps(found)}".encode()
    yield b"\n}}\n"


def _parquet_bytes(detections: Detections) -> bytes:
    segments, videos = stacked(detections.videos)
    columns = [
        pa.array(list(detections.videos), pa.string()).take(videos),
        *np.ascontiguousarray(segments.bounds.T),
        pa.array(detections.classes, pa.string()).take(segments.labels),
        segments.scores,
    ]
    metadata = {"version": VERSION, "external_data": json.dumps(detections.external_data)}
    sink = pa.BufferOutputStream()
    parquet.write_table(pa.table(columns, names=PARQUET_COLUMNS, metadata=metadata), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def _read_parquet(location: Location) -> Detections:
    try:
        file = parquet.ParquetFile(pa.BufferReader(storage.read(location)))
        if file.metadata.num_rows > MAX_PARQUET_ROWS:
            raise ActspanError(f"{location} has over {MAX_PARQUET_ROWS:,} detections. Split it.")
        table = file.read().select(PARQUET_COLUMNS)
        videos, labels = (
            table[name].cast(pa.string()).combine_chunks().dictionary_encode() for name in ("video", "label")
        )
        video_of_row, label_of_row = videos.indices.to_numpy(), labels.indices.to_numpy()
        numbers = np.stack(
            [table[name].cast(pa.float64()).to_numpy() for name in ("start", "end", "score")], axis=1
        )
    except (pa.ArrowException, KeyError) as error:
        raise ActspanError(
            f"{location} is not Parquet with full columns {', '.join(PARQUET_COLUMNS)}: {error}."
        ) from error
    sound = np.isfinite(numbers).all(1) & (numbers[:, 0] <= numbers[:, 1])
    if not sound.all():
        raise ActspanError(
            f"{location}, row {np.argmin(sound)}: a value is not finite, or the end precedes the start."
        )
    segments = Segments.of(numbers[:, :2], label_of_row, numbers[:, 2])
    rows = np.split(np.argsort(video_of_row, kind="stable"), np.cumsum(np.bincount(video_of_row)))
    by_video = {video: segments[own] for video, own in zip(videos.dictionary.to_pylist(), rows, strict=False)}
    return Detections(labels.dictionary.to_pylist(), by_video)

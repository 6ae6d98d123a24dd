"""Detections as files. JSON and Parquet hold every ranked one; CSV and WebVTT, the confident ones."""

import csv
import html
import io
import json
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from pydantic import ConfigDict, FiniteFloat, with_config
from typing_extensions import TypedDict

from actspan import storage
from actspan.datasets.annotations import Name, Span
from actspan.datasets.dataset import parquet_file
from actspan.documents import read_json, validated
from actspan.errors import ActspanError
from actspan.evaluation.detections import Detections, plain, stacked
from actspan.storage import Location
from actspan.temporal.segments import Segments

VERSION = "actspan 1"
MAX_PARQUET_ROWS = 100_000_000
COLUMNS = ("video", "start", "end", "label", "score")


# A spreadsheet runs a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@with_config(ConfigDict(coerce_numbers_to_str=True))
class _Detection(TypedDict):
    label: Name
    score: FiniteFloat
    segment: Span


def require_writable(location: Location, videos: Sequence[str]) -> None:
    if _suffix(location) not in _WRITERS:
        raise ActspanError(f"{location}: a detections file must end in one of {', '.join(_WRITERS)}.")
    if _suffix(location) == ".vtt" and len(videos) > 1:
        raise ActspanError(f"{location}: WebVTT holds one video, and there are {len(videos)}. Write .csv.")


def read_detections(location: Location) -> Detections:
    if _suffix(location) == ".parquet":
        return _read_parquet(location)
    if _suffix(location) in (".csv", ".vtt"):
        raise ActspanError(
            f"{location} holds only the confident detections. Scoring needs all: .json or .parquet."
        )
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
    require_writable(location, list(detections.videos))
    storage.write(location, _WRITERS[_suffix(location)](detections))


def _suffix(location: Location) -> str:
    return "." + str(location).lower().rpartition(".")[2]


def _csv_bytes(detections: Detections) -> bytes:
    def inert(text: str) -> str:
        return "'" * text.lstrip(" ").startswith(FORMULA_STARTS) + text

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)  # Quoted, a name's semicolon starts no cell.
    text.write(",".join(COLUMNS) + "\r\n")
    writer.writerows(
        (inert(video), round(start, 3), round(end, 3), inert(label), round(score, 4))
        for video, start, end, label, score in detections.confident()
    )
    return text.getvalue().encode()


def _vtt_bytes(detections: Detections) -> bytes:
    def clock(milliseconds: int) -> str:
        minutes, milliseconds = divmod(milliseconds, 60_000)
        return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"

    cues = ["WEBVTT\n"]
    for _, start, end, label, score in detections.confident():
        start_ms = round(1000 * start)
        text = html.escape(" ".join(label.split()), quote=False)
        cues.append(
            f"{clock(start_ms)} --> {clock(max(round(1000 * end), start_ms + 1))}\n{text} ({score:.2f})\n"
        )
    return "\n".join(cues).encode()


def _json_chunks(detections: Detections) -> Iterator[bytes]:
    head = json.dumps({"version": VERSION, "external_data": detections.external_data})
    yield head.removesuffix("}").encode() + b', "results": {'
    for place, (video, segments) in enumerate(detections.videos.items()):
        found = [
            {"label": detections.classes[label], "score": score, "segment": bounds}
            for bounds, label, score in plain(segments)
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
    parquet.write_table(pa.table(columns, names=COLUMNS, metadata=metadata), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def _read_parquet(location: Location) -> Detections:
    try:
        file = parquet_file(storage.read(location))
        if file.metadata.num_rows > MAX_PARQUET_ROWS:
            raise ActspanError(f"{location} has over {MAX_PARQUET_ROWS:,} detections. Split it.")
        table = file.read(use_threads=False).select(COLUMNS)
        videos, labels = (
            table[name].cast(pa.string()).combine_chunks().dictionary_encode() for name in ("video", "label")
        )
        video_of_row, label_of_row = videos.indices.to_numpy(), labels.indices.to_numpy()
        numbers = np.stack(
            [table[name].cast(pa.float64()).to_numpy() for name in ("start", "end", "score")], axis=1
        )
    except (pa.ArrowException, KeyError) as error:
        raise ActspanError(
            f"{location} is not Parquet with full columns {', '.join(COLUMNS)}: {error}."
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


_WRITERS: dict[str, Callable[[Detections], bytes | Iterator[bytes]]] = {
    ".json": _json_chunks,
    ".parquet": _parquet_bytes,
    ".csv": _csv_bytes,
    ".vtt": _vtt_bytes,
}

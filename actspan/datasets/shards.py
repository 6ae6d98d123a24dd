"""A sample as tar members, in WebDataset's convention: `KEY.json`, `KEY.STREAM.npy`, and so on."""

import json
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict

import numpy as np
from zlib_ng import zlib_ng

from actspan.datasets.annotations import Video
from actspan.datasets.arrays import array_chunks, parse_array
from actspan.storage import Bytes
from actspan.temporal.sample import Sample, Subjects
from actspan.temporal.segments import Segments
from actspan.temporal.timeline import Timeline

SUBJECT_MEMBERS = ("subject_counts", "subject_tokens", "boxes")
END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)


def encode_sample(row: int, sample: Sample, video: Video, classes: list[str]) -> list[Bytes]:
    """The same input always gives the same bytes. The key is the row, as WebDataset cuts ids at a dot."""
    segments = video.segments
    description = {
        "id": video.id,
        "subset": video.subset,
        "timeline": asdict(sample.timeline),
        "labels": video.labels,
        "label_names": None if video.labels is None else [classes[label] for label in video.labels],
        "segments": None if segments is None else segments.bounds.tolist(),
        "segment_labels": None if segments is None else segments.labels.tolist(),
        "ambiguous": video.ambiguous,
    }
    arrays = dict(sample.streams)
    if subjects := sample.subjects:
        arrays |= zip(
            SUBJECT_MEMBERS, (subjects.counts.astype(np.uint8), subjects.tokens, subjects.boxes), strict=True
        )
    chunks = _member(f"{row:09d}.json", [json.dumps(description).encode()])
    for name, array in arrays.items():
        chunks += _member(f"{row:09d}.{name}.npy", array_chunks(array))
    return chunks


def decode_sample(content: bytes) -> Sample:
    """The arrays are read-only views of `content`."""
    members = dict(_members(memoryview(content)))
    description = json.loads(bytes(members.pop("json")))
    arrays = {name.removesuffix(".npy"): parse_array(member) for name, member in members.items()}
    subjects = Subjects(*map(arrays.pop, SUBJECT_MEMBERS)) if SUBJECT_MEMBERS[0] in arrays else None
    segments = None
    if description["segments"] is not None:
        segments = Segments.of(description["segments"], description["segment_labels"])
    timeline = Timeline(**description["timeline"])
    return Sample(description["id"], timeline, arrays, subjects, segments, description["labels"])


def checksum(chunks: Iterable[Bytes]) -> int:
    value = 0
    for chunk in chunks:
        value = zlib_ng.crc32(chunk, value)
    return value


def _member(name: str, chunks: list[Bytes]) -> list[Bytes]:
    header = tarfile.TarInfo(name)
    header.size = sum(map(len, chunks))
    # GNU's header stays one block long for members over 8 GiB.
    return [header.tobuf(tarfile.GNU_FORMAT), *chunks, bytes(-header.size % tarfile.BLOCKSIZE)]


def _members(content: memoryview) -> Iterator[tuple[str, memoryview]]:
    while content:
        header = tarfile.TarInfo.frombuf(bytes(content[: tarfile.BLOCKSIZE]), "utf-8", "strict")
        content = content[tarfile.BLOCKSIZE :]
        yield header.name.partition(".")[2], content[: header.size]
        content = content[header.size + -header.size % tarfile.BLOCKSIZE :]

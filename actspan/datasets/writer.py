"""Writes packed data in two passes: the first checks and measures every sample, the second stores them.

So bad input leaves nothing behind, shards are written side by side, and a rerun skips those that exist.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from zlib_ng import zlib_ng

from actspan import storage
from actspan.console import note, progress
from actspan.datasets.annotations import Annotations, Video
from actspan.datasets.dataset import (
    INDEX,
    INDEX_SCHEMA,
    MANIFEST,
    PENDING_MANIFEST,
    Manifest,
    hash_of,
    parquet_file,
)
from actspan.datasets.shards import END_OF_ARCHIVE, checksum, encode_sample
from actspan.datasets.stream import ordered_map
from actspan.documents import read_document, write_document
from actspan.errors import ActspanError, listing
from actspan.schema import first_difference
from actspan.storage import Bytes, Location
from actspan.temporal.sample import FeatureSpec, Sample

SHARD_BYTES = 256 << 20
HASHED_SNIPPETS = 8


@dataclass(frozen=True)
class DatasetWriter:
    annotations: Annotations
    read_sample: Callable[[Video], Sample]  # called twice for each video
    features: FeatureSpec  # its `snippet_seconds` is measured here
    shard_bytes: int = SHARD_BYTES
    sources: str | None = None

    @staticmethod
    def owns(name: str) -> bool:
        return name in (INDEX, MANIFEST, PENDING_MANIFEST) or bool(re.fullmatch(r"shard-\d+\.tar", name))

    def write(self, out: Location) -> Manifest:
        present = storage.sizes(out)
        earlier = next((name for name in (MANIFEST, PENDING_MANIFEST) if name in present), None)
        if not earlier:
            storage.require_unused(out, depth=1)  # Shards touch no subfolder.

        entries = []
        with progress("Checking", len(self.annotations.videos)) as advance:
            for entry in ordered_map(self._measure, range(len(self.annotations.videos))):
                entries.append(entry)
                advance()
        self._check_times([entry["duration_seconds"] for entry in entries])
        shard_rows = _assign_shards(entries, self.shard_bytes)
        manifest, index = self._describe(entries, shard_rows)
        if earlier:
            _require_same(read_document(Manifest, storage.join(out, earlier)), manifest, entries, out)
            note(f"{out} holds the same data. Only missing or truncated shards are written.")
        else:
            write_document(storage.join(out, PENDING_MANIFEST), manifest)
        storage.write(storage.join(out, INDEX), index)

        missing = {
            name: rows
            for (name, size), rows in zip(manifest.shards.items(), shard_rows, strict=True)
            if present.get(name) != size
        }
        with progress("Packing", sum(map(len, missing.values()))) as advance:

            def chunks(rows: list[int]) -> Iterator[Bytes]:
                for row in rows:
                    encoded = self._encode(row)[1]
                    if checksum(encoded) != entries[row]["crc32"]:
                        raise ActspanError(
                            f"The features of video {entries[row]['id']!r} changed during packing."
                        )
                    yield from encoded
                    advance()
                yield END_OF_ARCHIVE

            def store(name: str) -> None:
                storage.write(storage.join(out, name), chunks(missing[name]))

            list(ordered_map(store, missing))
        write_document(storage.join(out, MANIFEST), manifest)
        for name in [PENDING_MANIFEST, *(name for name in present if name.endswith(storage.PARTIAL_SUFFIX))]:
            storage.remove(storage.join(out, name))
        return manifest

    def _check_times(self, durations_seconds: list[float]) -> None:
        """Many annotations give no durations, so only now can times in another unit be seen."""
        measured = zip(self.annotations.videos, durations_seconds, strict=True)
        known = replace(
            self.annotations, videos=[replace(video, duration_seconds=own) for video, own in measured]
        )
        known.require_seconds()
        for oddity in known.oddities():
            note(oddity)

    def _encode(self, row: int) -> tuple[Sample, list[Bytes]]:
        video = self.annotations.videos[row]
        sample = self.read_sample(video)
        return sample, encode_sample(row, sample, video, self.annotations.classes)

    def _measure(self, row: int) -> dict[str, Any]:
        video = self.annotations.videos[row]
        sample, chunks = self._encode(row)
        return {
            "id": video.id,
            "subset": video.subset,
            "size": sum(map(len, chunks)),
            "crc32": checksum(chunks),
            "snippets": sample.timeline.snippets,
            "subjects": len(sample.subjects.tokens) if sample.subjects else 0,
            "step_seconds": sample.timeline.step_seconds,
            "duration_seconds": sample.timeline.duration_seconds,
            "labels": video.labels,
            "segments": None if video.segments is None else video.segments.bounds.tolist(),
            "segment_labels": None if video.segments is None else video.segments.labels.tolist(),
            "ambiguous": video.ambiguous,
            "feature_hash": _feature_hash(sample),
        }

    def _describe(self, entries: list[dict[str, Any]], shard_rows: list[list[int]]) -> tuple[Manifest, bytes]:
        table = pa.Table.from_pylist(entries, INDEX_SCHEMA)
        sink = pa.BufferOutputStream()
        parquet.write_table(table, sink, compression="zstd")
        index = sink.getvalue().to_pybytes()
        sizes = table["size"].to_numpy()
        contents = (
            repr(self.annotations.classes).encode() + sizes.tobytes() + table["crc32"].to_numpy().tobytes()
        )
        manifest = Manifest(
            classes=self.annotations.classes,
            features=self.features.model_copy(
                update={"snippet_seconds": float(np.median(table["step_seconds"]))}
            ),
            videos=len(entries),
            shards={
                f"shard-{shard:06d}.tar": int(sizes[rows].sum()) + len(END_OF_ARCHIVE)
                for shard, rows in enumerate(shard_rows)
            },
            index_crc32=zlib_ng.crc32(index),
            fingerprint=hashlib.sha256(contents).hexdigest(),
            sources=self.sources,
        )
        return manifest, index


def _feature_hash(sample: Sample) -> int:
    every = max(1, sample.timeline.snippets // HASHED_SNIPPETS)
    return hash_of(b"".join(rows[::every].tobytes() for rows in sample.streams.values()))


def _assign_shards(entries: list[dict[str, Any]], shard_bytes: int) -> list[list[int]]:
    """Gives each entry its `shard` and `offset`, and returns each shard's rows."""
    shard_rows: list[list[int]] = [[]]
    offset = 0
    for row, entry in enumerate(entries):
        if offset and offset + entry["size"] > shard_bytes:
            shard_rows.append([])
            offset = 0
        entry.update(shard=len(shard_rows) - 1, offset=offset)
        shard_rows[-1].append(row)
        offset += entry["size"]
    return shard_rows


def _require_same(stored: Manifest, planned: Manifest, entries: list[dict[str, Any]], out: Location) -> None:
    difference = first_difference(stored, planned, {"classes", "features", "videos"})
    if not difference and stored.fingerprint != planned.fingerprint:
        difference = "features or annotations differ"
        if storage.exists(storage.join(out, INDEX)):
            index = parquet_file(storage.read(storage.join(out, INDEX))).read(["crc32"], use_threads=False)
            videos = [
                new["id"]
                for new, old in zip(entries, index["crc32"].to_pylist(), strict=True)
                if new["crc32"] != old
            ]
            difference += f" for {listing(videos, 3)}"
    if not difference and stored.shards != planned.shards:
        difference = "its shards have another size"
    if difference:
        raise ActspanError(f"{out} was packed otherwise: {difference}. Choose another --out, or delete it.")

"""Packed data: a manifest, an index with a row per video, and the shards that it points into."""

import hashlib
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet
from zlib_ng import zlib_ng

from actspan import storage
from actspan.datasets.annotations import Annotations, Video
from actspan.datasets.cache import SampleCache
from actspan.datasets.shards import decode_sample
from actspan.documents import read_document
from actspan.errors import ActspanError
from actspan.schema import Versioned
from actspan.storage import Location
from actspan.temporal.sample import FeatureSpec, Sample
from actspan.temporal.segments import Segments

MANIFEST = "manifest.json"
PENDING_MANIFEST = "manifest.pending.json"
INDEX = "index.parquet"
PIECES = "extracting"  # a folder, until every video is extracted

_SPANS = pa.list_(pa.list_(pa.float64()))
INDEX_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "subset": pa.string(),
        "shard": pa.int32(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "crc32": pa.uint32(),
        "snippets": pa.int64(),
        "subjects": pa.int64(),
        "step_seconds": pa.float64(),
        "duration_seconds": pa.float64(),
        "labels": pa.list_(pa.int32()),
        "segments": _SPANS,
        "segment_labels": pa.list_(pa.int32()),
        "ambiguous": _SPANS,
        "feature_hash": pa.uint64(),
    }
)


class Manifest(Versioned):
    classes: list[str]
    features: FeatureSpec
    videos: int
    shards: dict[str, int]  # bytes, by name, in the order that the index numbers them
    index_crc32: int
    fingerprint: str  # of the contents, wherever they are stored and however they are sharded
    sources: str | None = None  # a digest of the video files and boxes that `extract` read


def parquet_file(content: bytes) -> parquet.ParquetFile:
    """Read it without threads: one of Arrow's that frees our bytes while Python exits aborts the process."""
    return parquet.ParquetFile(pa.BufferReader(content), pre_buffer=False)


def hash_of(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def is_packed(location: Location) -> bool:
    """Wholly or in part."""
    return any(storage.exists(storage.join(location, name)) for name in (MANIFEST, PENDING_MANIFEST, PIECES))


class Dataset:
    def __init__(self, location: Location) -> None:
        self.location = str(location)
        if not storage.exists(storage.join(location, MANIFEST)):
            if is_packed(location):
                raise ActspanError(f"{location} is only partly packed. Run the command that began it again.")
            raise ActspanError(f"{location} is not packed data: it has no {MANIFEST}. See `actspan pack`.")
        self.manifest = read_document(Manifest, storage.join(location, MANIFEST))
        content = storage.read(storage.join(location, INDEX))
        if zlib_ng.crc32(content) != self.manifest.index_crc32:
            raise ActspanError(
                f"{storage.join(location, INDEX)} fails its checksum. Restore it, or pack again."
            )
        self.index = parquet_file(content).read(use_threads=False).combine_chunks()
        self._shard_names = list(self.manifest.shards)

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> np.ndarray:
        return self.index[name].to_numpy()

    def ids(self, rows: Iterable[int]) -> list[str]:
        return self._take(rows, "id")["id"].to_pylist()

    def id_hashes(self, rows: Iterable[int]) -> np.ndarray:
        batches = self._take(rows, "id").to_batches(1 << 14)  # As Python's strings, all would take 100 MB.
        videos = (video for batch in batches for video in batch["id"].to_pylist())
        return np.fromiter((hash_of(video.encode()) for video in videos), np.uint64)

    @cached_property
    def feature_hashes(self) -> np.ndarray:
        """[videos] uint64: equal for copies of one video. Where the index has none, ids stand in."""
        is_stored = "feature_hash" in self.index.column_names
        return self.column("feature_hash") if is_stored else self.id_hashes(range(len(self)))

    @cached_property
    def subsets(self) -> dict[str, np.ndarray]:
        """The rows of each subset."""
        names = self.index["subset"]
        return {name: np.flatnonzero(compute.equal(names, name)) for name in names.unique().to_pylist()}

    def known(self, column: str) -> np.ndarray:
        """[videos] bool: whether `segments` or `labels` are annotated, even as none."""
        return self.index[column].is_valid().to_numpy()

    def flattened(self, column: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items of a list column, [items] or [items, 2], and the place in `rows` that each is from."""
        lists = self._take(rows, column)[column]
        items = compute.list_flatten(lists, recursive=True).to_numpy()
        owners = compute.list_parent_indices(lists).to_numpy()
        return items.reshape(-1, 2) if lists.type == _SPANS else items, owners

    def annotations(self, rows: Iterable[int] | None = None) -> Annotations:
        entries = (self.index if rows is None else self._take(rows, *self.index.column_names)).to_pylist()
        videos = [
            Video(
                entry["id"],
                entry["subset"],
                entry["duration_seconds"],
                None,
                None
                if entry["segments"] is None
                else Segments.of(entry["segments"], entry["segment_labels"]),
                entry["labels"],
                entry["ambiguous"],
            )
            for entry in entries
        ]
        return Annotations(self.manifest.classes, videos)

    def read(self, row: int) -> Sample:
        """One ranged read, checked against the index."""
        video, shard, offset, size, crc32 = (
            self.index[name][int(row)].as_py() for name in ("id", "shard", "offset", "size", "crc32")
        )
        if self._cache and len(content := self._cache.get(row)) == size and zlib_ng.crc32(content) == crc32:
            return decode_sample(content)
        location = storage.join(self.location, self._shard_names[shard])
        content = storage.read_range(location, offset, size)
        if len(content) != size or zlib_ng.crc32(content) != crc32:
            fault = "fails its checksum" if len(content) == size else "is cut short"
            raise ActspanError(f"{location}: video {video!r} {fault}. Delete the shard, and pack again.")
        if self._cache:
            self._cache.put(row, content)
        return decode_sample(content)

    @cached_property
    def _cache(self) -> SampleCache | None:
        if storage.local_path(self.location):
            return None
        return SampleCache.from_environment(self.manifest.fingerprint, sum(self.manifest.shards.values()))

    def require_shards(self) -> None:
        """Finds a missing or truncated shard with one listing, before any long work."""
        present = storage.sizes(self.location)
        for name, size in self.manifest.shards.items():
            if present.get(name) != size:
                fault = f"has {present[name]} bytes, not {size}" if name in present else "is missing"
                raise ActspanError(f"{storage.join(self.location, name)} {fault}. Restore it, or pack again.")

    def _take(self, rows: Iterable[int], *columns: str) -> pa.Table:
        return self.index.select(columns).take(np.fromiter(rows, np.int64))

"""Extracted videos, a file each, kept beside the shards-to-be until every video is done."""

import hashlib
from dataclasses import dataclass

from zlib_ng import zlib_ng

from actspan import storage
from actspan.datasets.annotations import Video
from actspan.datasets.dataset import PIECES
from actspan.datasets.shards import checksum, decode_sample, encode_sample
from actspan.errors import ActspanError
from actspan.temporal.sample import Sample

CHECKSUM_BYTES = 4
PROBE_BYTES = 64 << 10


def piece_name(video: str, file: str, boxes: bytes) -> str:
    """Changes with the video's contents or boxes, but not when the file is moved or copied."""
    size = storage.size(file)
    probe = storage.read_range(file, size // 2, PROBE_BYTES) if size else b""
    return hashlib.sha256(repr((video, size)).encode() + probe + boxes).hexdigest()[:32] + ".piece"


@dataclass(frozen=True)
class Pieces:
    out: str

    @property
    def folder(self) -> str:
        return storage.join(self.out, PIECES)

    def save(self, name: str, sample: Sample) -> None:
        chunks = encode_sample(0, sample, Video(sample.video), [])
        storage.write(storage.join(self.folder, name), [checksum(chunks).to_bytes(CHECKSUM_BYTES), *chunks])

    def load(self, name: str) -> Sample:
        location = storage.join(self.folder, name)
        stored = storage.read(location)
        content = stored[CHECKSUM_BYTES:]
        if not content or zlib_ng.crc32(content) != int.from_bytes(stored[:CHECKSUM_BYTES]):
            storage.remove(location)
            raise ActspanError(f"{location} was damaged. Run the same command again to extract it anew.")
        return decode_sample(content)

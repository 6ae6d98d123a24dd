"""NumPy's file formats, read without copying and without pickle."""

import io
import math
import re
import zipfile
import zlib

import numpy as np
from numpy.lib import format as npy

from actspan import storage
from actspan.errors import ActspanError, listing
from actspan.storage import Bytes

SUFFIXES = (".npy", ".npz")
MAX_HEADER_BYTES = 4096
MAX_UNZIPPED_BYTES = 16 << 30
HEADER = re.compile(
    r"""(?=.*descr\W+(?<=['"])(?P<dtype>[<>|=]?(b1|[iu][1248]|f[248]))\b)"""
    r"(?=.*fortran_order\W+(?P<fortran>True|False))"
    r"(?=.*shape[^(]{1,8}\((?P<shape>[\d, L]*)\))"
)
USUAL_ARRAY_NAMES = ("feats", "features")


def read_array(location: str, stream: str) -> np.ndarray:
    """The array in a `.npy`; in a `.npz`, the only one, or the one named for the stream."""
    content: Bytes = storage.view(location)
    try:
        if location.lower().endswith(".npz"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                content = archive.read(_member(archive, stream))
        return parse_array(content)
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ActspanError(f"{location} cannot be read as a NumPy array: {error}.") from error


def parse_array(content: Bytes) -> np.ndarray:
    """A read-only view of a `.npy` file's bytes."""
    length_bytes = 2 if npy.read_magic(io.BytesIO(content[: npy.MAGIC_LEN])) == (1, 0) else 4
    start = npy.MAGIC_LEN + length_bytes
    end = start + int.from_bytes(content[npy.MAGIC_LEN : start], "little")
    # NumPy's own reader goes through `ast`, which Python 3.11 cannot run in several threads at once.
    header = HEADER.match(bytes(content[start : min(end, MAX_HEADER_BYTES)]).decode("latin-1"))
    if header is None:
        raise ValueError("it is not a plain array of real numbers")
    shape, dtype = tuple(map(int, re.findall(r"\d+", header["shape"]))), np.dtype(header["dtype"])
    if math.prod(shape) * dtype.itemsize > len(content) - end:
        raise ValueError(f"it is cut short of the shape {shape} that its header claims")
    values = np.frombuffer(content, dtype, math.prod(shape), end)
    return values.reshape(shape, order="F" if header["fortran"] == "True" else "C")


def array_chunks(array: np.ndarray) -> list[Bytes]:
    """A `.npy` file's header and data."""
    array = np.ascontiguousarray(array)
    head = io.BytesIO()
    npy.write_array_header_1_0(head, npy.header_data_from_array_1_0(array))
    return [head.getvalue(), array.reshape(-1).view(np.uint8).data]


def _member(archive: zipfile.ZipFile, stream: str) -> zipfile.ZipInfo:
    members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
    names = list(members) if len(members) == 1 else [n for n in (stream, *USUAL_ARRAY_NAMES) if n in members]
    if not names:
        raise ValueError(f"it holds {listing(members)}; choose one with --features NAME=FOLDER")
    if members[names[0]].file_size > MAX_UNZIPPED_BYTES:
        raise ValueError(f"it unzips to over {MAX_UNZIPPED_BYTES >> 30} GiB; save it as .npy")
    return members[names[0]]

"""NumPy's file formats, read without copying and without pickle."""

import io
import math
import zipfile
import zlib
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from actspan import storage
from actspan.errors import ActspanError, listing
from actspan.storage import Bytes

SUFFIXES = (".npy", ".npz")
MAX_HEADER_BYTES = 16_384
MAX_UNZIPPED_BYTES = 16 << 30
USUAL_ARRAY_NAMES = ("feats", "features")


def read_array(location: str, stream: str) -> np.ndarray:
    """The array in a `.npy`; in a `.npz`, the only one, or the one named for the stream."""
    content: Bytes = storage.view(location)
    try:
        if location.lower().endswith(".npz"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                content = archive.read(_member(archive, stream))
        return parse_array(content)
    except (ValueError, TokenError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ActspanError(f"{location} cannot be read as a NumPy array: {error}.") from error


def parse_array(content: Bytes) -> np.ndarray:
    """A read-only view of a `.npy` file's bytes."""
    head = io.BytesIO(content[:MAX_HEADER_BYTES])
    read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(head)
    if dtype.kind not in "fiub":
        raise ValueError(f"it holds {dtype} values, not real numbers")
    if math.prod(shape) * dtype.itemsize > len(content) - head.tell():
        raise ValueError(f"it is cut short of the shape {shape} that its header claims")
    values = np.frombuffer(content, dtype, math.prod(shape), head.tell())
    return values.reshape(shape, order="F" if fortran_order else "C")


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

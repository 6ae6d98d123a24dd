"""Files that hold an array, read without copying where the format allows, and without running code."""

import io
import math
import re
import zipfile
import zlib
from collections.abc import Collection

import numpy as np
from numpy.lib import format as npy

from actspan import storage
from actspan.errors import ActspanError, listing
from actspan.storage import Bytes

ARRAY_SUFFIXES = (".npy", ".npz", ".pt", ".pth")
MAX_HEADER_BYTES = 4096
MAX_UNZIPPED_BYTES = 16 << 30
HEADER = re.compile(
    r"""(?=.*descr\W+(?<=['"])(?P<dtype>[<>|=]?(b1|[iu][1248]|f[248]|[SU]\d{1,4}|O))\b)"""
    r"(?=.*fortran_order\W+(?P<fortran>True|False))"
    r"(?=.*shape[^(]{1,8}\((?P<shape>[\d, L]*)\))"
)
USUAL_ARRAY_NAMES = ("feats", "features")


def read_array(location: str, stream: str = "") -> np.ndarray:
    """The array in a file or, of several, the one named for the stream."""
    content: Bytes = storage.view(location)
    try:
        if location.lower().endswith((".pt", ".pth")):
            return _tensor(content, stream)
        if location.lower().endswith(".npz"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
                member = members[chosen_name(members, stream)]
                if member.file_size > MAX_UNZIPPED_BYTES:
                    raise ValueError(f"it unzips to over {MAX_UNZIPPED_BYTES >> 30} GiB; save it as .npy")
                content = archive.read(member)
        return parse_array(content)
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ActspanError(f"{location} cannot be read as an array: {error}.") from error


def chosen_name(names: Collection[str], stream: str) -> str:
    fitting = (
        list(names) if len(names) == 1 else [name for name in (stream, *USUAL_ARRAY_NAMES) if name in names]
    )
    if not fitting:
        raise ValueError(f"it holds {listing(names)}; choose one with --features NAME=FOLDER")
    return fitting[0]


def split_header(content: Bytes) -> tuple[np.dtype, tuple[int, ...], bool, int]:
    """A `.npy` file's dtype and shape, whether it is in Fortran's order, and where its data starts."""
    length_bytes = 2 if npy.read_magic(io.BytesIO(content[: npy.MAGIC_LEN])) == (1, 0) else 4
    start = npy.MAGIC_LEN + length_bytes
    end = start + int.from_bytes(content[npy.MAGIC_LEN : start], "little")
    # NumPy's own reader goes through `ast`, which Python 3.11 cannot run in several threads at once.
    header = HEADER.match(bytes(content[start : min(end, MAX_HEADER_BYTES)]).decode("latin-1"))
    if header is None:
        raise ValueError("it is not a plain array of real numbers")
    shape = tuple(map(int, re.findall(r"\d+", header["shape"])))
    return np.dtype(header["dtype"]), shape, header["fortran"] == "True", end


def parse_array(content: Bytes, kinds: str = "biuf") -> np.ndarray:
    """A read-only view of a `.npy` file's bytes."""
    dtype, shape, is_fortran, start = split_header(content)
    if dtype.kind not in kinds:
        raise ValueError(
            "it is not a plain array of real numbers"
            + ". For W-TALC's, give --layout wtalc" * dtype.hasobject
        )
    if math.prod(shape) * max(dtype.itemsize, 1) > len(content) - start:
        raise ValueError(f"it is cut short of the shape {shape} that its header claims")
    return np.frombuffer(content, dtype, math.prod(shape), start).reshape(
        shape, order="F" if is_fortran else "C"
    )


def array_chunks(array: np.ndarray) -> list[Bytes]:
    """A `.npy` file's header and data."""
    array = np.ascontiguousarray(array)
    head = io.BytesIO()
    npy.write_array_header_1_0(head, npy.header_data_from_array_1_0(array))
    return [head.getvalue(), array.reshape(-1).view(np.uint8).data]


def _tensor(content: Bytes, stream: str) -> np.ndarray:
    import torch  # Only this format waits for it.

    try:
        stored = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many kinds, and its messages suggest loading unsafely.
        raise ValueError(
            "it is damaged, or holds objects other than tensors, which could run code"
        ) from error
    tensor = stored[chosen_name(stored, stream)] if isinstance(stored, dict) else stored
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or tensor.is_complex():
        raise ValueError("it is not a plain tensor of real numbers")
    if tensor.numel() > len(content):
        raise ValueError(f"it is cut short of the shape {tuple(tensor.shape)} that it claims")
    return tensor.detach().to(torch.float16 if tensor.dtype == torch.float16 else torch.float32).numpy()

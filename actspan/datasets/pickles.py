"""`.npy` files of Python objects, as W-TALC's are, read so that they can run no code.

NumPy's own constructors take raw pointers and any size, so even they are not called. The few names that an
array's pickle needs resolve to stand-ins, which only record what they are given.
"""

import io
import math
import pickle
import pickletools
from typing import Any

import numpy as np

from actspan import storage
from actspan.datasets.arrays import parse_array, split_header
from actspan.errors import ActspanError
from actspan.storage import Location

MAX_DEPTH = 8


class _Recorded:
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Recorded):
    """Its state is a version, a shape, a dtype, whether it is in Fortran's order, and bytes or a list."""


class _Scalar(_Recorded):
    """Its arguments are a dtype and bytes."""


class _Bytes(_Recorded):
    """Protocol 2 has no bytes, so they travel as Latin-1 text."""


STAND_INS = {
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): _Scalar,
    ("numpy", "ndarray"): _Recorded,
    ("numpy", "dtype"): _Recorded,
    ("_codecs", "encode"): _Bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if kind := STAND_INS.get((module.replace("numpy._core", "numpy.core"), name)):
            return lambda *arguments: kind(*arguments)  # A pickle could set attributes on the class itself.
        raise ValueError(f"its pickle asks for {module}.{name}, which is not part of an array")


def read_lists(location: Location) -> Any:
    """Any `.npy`, as nested lists."""
    return _read(location, keeps_arrays=False)


def read_arrays(location: Location) -> Any:
    """The same, but arrays of numbers stay arrays."""
    return _read(location, keeps_arrays=True)


def _read(location: Location, keeps_arrays: bool) -> Any:
    content = storage.read(location)
    # Each value takes a byte or more, unless the file repeats references to make itself vast.
    values_left = 4 * len(content)

    def built(value: Any, depth: int = 0) -> Any:
        nonlocal values_left
        value = _unwrapped(value)
        values_left -= math.prod(max(1, side) for side in value.shape) if isinstance(value, np.ndarray) else 1
        if values_left < 0 or depth > MAX_DEPTH:
            raise ValueError("it nests too deeply, or unfolds to far more than its size")
        if isinstance(value, list | tuple):
            return [built(item, depth + 1) for item in value]
        if not isinstance(value, np.ndarray | str | bytes | int | float | None):
            raise ValueError(f"it holds a {type(value).__name__}")
        return value.tolist() if isinstance(value, np.ndarray) and not keeps_arrays else value

    try:
        dtype, _, _, start = split_header(content)
        if dtype != np.dtype(object):
            return built(parse_array(content, kinds="biufSU"))
        file = io.BytesIO(content)
        file.seek(start)
        for operation, argument, position in pickletools.genops(file):  # It checks every stated length.
            if operation.name.endswith("PUT") and int(argument or 0) > (position or 0):
                raise ValueError("its pickle claims more objects than it has bytes")
        file.seek(start)
        return built(_Unpickler(file, encoding="latin-1").load())
    except Exception as error:  # A damaged pickle raises almost any kind.
        raise ActspanError(f"{location} cannot be read as a NumPy array: {error!s:.200}.") from error


def _unwrapped(value: Any) -> Any:
    if isinstance(value, _Scalar):
        return _values(*value.arguments).item()
    if not isinstance(value, _Array):
        return _raw(value) if isinstance(value, _Bytes) else value
    _, shape, dtype, is_fortran, data = value.state
    if not isinstance(data, list):
        return _values(dtype, data).reshape(shape, order="F" if is_fortran else "C")
    for side in shape[:0:-1]:
        data = [data[first : first + side] for first in range(0, len(data), side)] if side else []
    return data


def _values(dtype: _Recorded, data: Any) -> np.ndarray:
    """`frombuffer` refuses a dtype that holds objects."""
    return np.frombuffer(_raw(data), np.dtype(str(dtype.state[1]) + str(dtype.arguments[0])))


def _raw(data: Any) -> bytes:
    data = data.arguments[0] if isinstance(data, _Bytes) else data
    return data if isinstance(data, bytes) else data.encode("latin-1")

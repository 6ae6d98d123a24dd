"""HDF5 files of features: an array, or a group of them, under each video's name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from actspan import storage
from actspan.datasets.arrays import MAX_UNZIPPED_BYTES, chosen_name
from actspan.errors import ActspanError

HDF5_SUFFIXES = (".h5", ".hdf5")
MAX_COMPRESSION = 2000  # Deflate reaches 1,032. Beyond that, the array was never written.


def keys_in(location: str) -> list[str]:
    with _opened(location) as file:
        return list(file)


def read_hdf5(location: str, key: str, stream: str) -> np.ndarray:
    import h5py

    def inside(group: Any, name: str) -> Any:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{name!r} is a link, and links are not followed")
        return group[name]

    with _opened(location) as file:
        stored = inside(file, key)
        if isinstance(stored, h5py.Group):
            stored = inside(stored, chosen_name(list(stored), stream))
        if (
            not isinstance(stored, h5py.Dataset)
            or stored.dtype.kind not in "biuf"
            or stored.is_virtual
            or stored.external
        ):
            raise ValueError(f"{key!r} is not a plain array of real numbers, stored in this file")
        if stored.nbytes > min(MAX_UNZIPPED_BYTES, MAX_COMPRESSION * stored.id.get_storage_size()):
            raise ValueError(
                f"{key!r} claims the shape {stored.shape}, which is more than it stores, or over 16 GiB"
            )
        return np.asarray(stored[()])


@contextmanager
def _opened(location: str) -> Iterator[Any]:
    import h5py

    try:
        with storage.opened(location) as source, h5py.File(source, "r") as file:
            yield file
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ActspanError(f"{location} cannot be read as HDF5: {error}.") from error

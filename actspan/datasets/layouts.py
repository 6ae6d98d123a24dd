"""Where each video's array of features is: in a plain folder, or in a public release's own layout."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from actspan import storage
from actspan.datasets.annotations import Annotations
from actspan.datasets.arrays import ARRAY_SUFFIXES, USUAL_ARRAY_NAMES, read_array
from actspan.datasets.folders import Folder, files_in
from actspan.datasets.hdf5 import HDF5_SUFFIXES, keys_in, read_hdf5
from actspan.datasets.pickles import read_arrays
from actspan.datasets.readers.wtalc import VIDEO_NAMES
from actspan.errors import ActspanError, listing
from actspan.storage import Location
from actspan.temporal.extraction import FLOW, RGB
from actspan.temporal.sample import DEFAULT_STREAM


@dataclass(frozen=True)
class StoredArray:
    name: str  # for messages
    read: Callable[[], np.ndarray]

    def __str__(self) -> str:
        return self.name


Arrays = list[tuple[str, StoredArray]]  # with each one's path in its folder


@dataclass(frozen=True)
class Release:
    streams: dict[str, Folder[StoredArray]]
    rates: Folder[StoredArray] | None = None  # of each video's frames


def feature_folder(location: Location, stream: str) -> Folder[StoredArray]:
    return Folder(location, _arrays_in(location, stream))


def _arrays_in(location: Location, stream: str) -> Arrays:
    arrays: Arrays = []
    for path, file in files_in(location, ARRAY_SUFFIXES + HDF5_SUFFIXES):
        if not file.lower().endswith(HDF5_SUFFIXES):
            arrays.append((path, StoredArray(file, partial(read_array, file, stream))))
            continue
        keys = keys_in(file)
        own = [key for key in (stream, *USUAL_ARRAY_NAMES) if key in keys]  # Then the file is one video's.
        for video, key in [(path, own[0])] if own else zip(keys, keys, strict=True):
            arrays.append((video, StoredArray(f"{file} ({key})", partial(read_hdf5, file, key, stream))))
    return arrays


def _plain(location: Location, _: Annotations) -> Release:
    return Release({DEFAULT_STREAM: feature_folder(location, DEFAULT_STREAM)})


def _transposed(location: Location, _: Annotations) -> Release:
    def turned(array: StoredArray) -> StoredArray:
        return replace(array, read=lambda: array.read().T)

    arrays = [(path, turned(array)) for path, array in _arrays_in(location, DEFAULT_STREAM)]
    return Release({DEFAULT_STREAM: Folder(location, arrays)})


def _stream_folders(location: Location, _: Annotations) -> Release:
    """`SUBSET/rgb/VIDEO.npy`, and the same for flow."""
    arrays = _arrays_in(location, DEFAULT_STREAM)
    return Release(
        {
            stream: Folder(location, [own for own in arrays if stream in own[0].split("/")[:-1]])
            for stream in (RGB, FLOW)
        }
    )


def _stream_endings(location: Location, _: Annotations) -> Release:
    """`VIDEO_rgb.npy`, `VIDEO_flow.npy` if flow was extracted, and `VIDEO_fps.npy`."""
    arrays = _arrays_in(location, DEFAULT_STREAM)
    rgb, flow, rates = (
        Folder(
            location, [(path.removesuffix(ending), array) for path, array in arrays if path.endswith(ending)]
        )
        for ending in ("_rgb", "_flow", "_fps")
    )
    return Release({name: own for name, own in ((RGB, rgb), (FLOW, flow)) if own.videos} or {RGB: rgb}, rates)


def _one_pickle(location: Location, known: Annotations) -> Release:
    """An array for each row of the annotations' folder: RGB, then flow."""
    if not storage.exists(storage.join(known.source, VIDEO_NAMES)):
        raise ActspanError(
            f"W-TALC's features have no names. The annotations must be the folder with {VIDEO_NAMES}."
        )
    rows = read_arrays(location)
    if (
        not hasattr(rows, "__len__")
        or len(rows) != len(known.videos)
        or {np.ndim(row) for row in rows} != {2}
    ):
        raise ActspanError(
            f"{location} does not hold a (T, D) array for each of the {len(known.videos)} videos."
        )

    def half(row: np.ndarray, which: int) -> np.ndarray:
        return np.array_split(np.asarray(row), 2, axis=1)[which]

    return Release(
        {
            stream: Folder(
                location,
                [
                    (video.id, StoredArray(f"{location} ({video.id})", partial(half, row, which)))
                    for video, row in zip(known.videos, rows, strict=True)
                ],
            )
            for which, stream in enumerate((RGB, FLOW))
        }
    )


@dataclass(frozen=True)
class Layout:
    stride_frames: float | None = None
    window_frames: float | None = None
    fps: float | None = None  # None: each video's own
    open: Callable[[Location, Annotations], Release] = _plain


LAYOUTS = {
    "actionformer-thumos14": Layout(4, 16),
    "actionformer-activitynet13": Layout(16, 16, 15),
    "actionformer-activitynet13-i3d": Layout(16, 16, 25),
    "actionformer-epic": Layout(16, 32, 30),
    "opentad-thumos14": Layout(4, 16),
    "opentad-activitynet13": Layout(16, 16, 15),
    "videomaev2": Layout(4, 16),
    "wtalc": Layout(16, 16, 25, _one_pickle),
    "basnet": Layout(16, 16, 25, _stream_folders),
    "cola": Layout(16, 16, 25, _stream_folders),
    "video-features": Layout(64, 64, None, _stream_endings),
    "mstcn": Layout(1, 1, 15, _transposed),  # Each row belongs to one frame, on which its window is centred.
}


def layout_named(name: str) -> Layout:
    if (layout := LAYOUTS.get(name.lower().replace("_", "-"))) is None:
        raise ActspanError(f"There is no layout {name!r}. There are: {listing(LAYOUTS, 20)}.")
    return layout

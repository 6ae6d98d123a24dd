"""Checkpoints: whole tensors in one safetensors file, which counts once its marker exists."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from pydantic import ValidationError
from safetensors import torch as safetensors
from torch import Tensor
from zlib_ng import zlib_ng

from actspan import storage
from actspan.console import note
from actspan.datasets.shards import checksum
from actspan.documents import write_document
from actspan.errors import ActspanError, StoppedError
from actspan.schema import Versioned

KEPT = 3
CHUNK_BYTES = 4 << 20
STATE, MARKER = "state.safetensors", "complete.json"


class Marker(Versioned):
    step: int  # how many have been taken
    best_score: float | None
    chosen_step: int | None
    crc32: int
    unvalidated: dict[str, int | float] | None = None


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: dict[str, dict[str, Tensor]]  # by kind, then by name
    best_score: float | None  # on validation data, so far
    chosen_step: int | None  # whose averaged weights are in `state["chosen"]`
    unvalidated: dict[str, float] | None = None  # the step's line of history, if its validation was cut short


class CheckpointWriter:
    """Uploads on a thread while training goes on, one checkpoint at a time."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._uploader = ThreadPoolExecutor(1)
        self._upload: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._uploader.shutdown()
        if kind in (None, StoppedError):
            self.require_sound()

    def start(self, checkpoint: Checkpoint, first: Callable[[], None]) -> None:
        """`first` stores what must be there before the checkpoint counts."""
        if self._upload:
            self._upload.result()

        def upload() -> None:
            first()
            save(self._folder, checkpoint)

        self._upload = self._uploader.submit(upload)

    def require_sound(self) -> None:
        """Raises the fault of an upload that has failed."""
        if self._upload and self._upload.done():
            self._upload.result()


def save(folder: str, checkpoint: Checkpoint) -> None:
    tensors = {
        f"{kind}/{name}": value for kind, own in checkpoint.state.items() for name, value in own.items()
    }
    location = _location(folder, checkpoint.step)
    with tempfile.TemporaryDirectory() as scratch:  # Serialising in memory would hold two more copies.
        safetensors.save_file(tensors, Path(scratch, STATE))
        descriptor = os.open(Path(scratch, STATE), os.O_RDONLY)
    with open(descriptor, "rb") as file:  # Its folder has gone, so a kill leaves nothing behind.
        storage.write(storage.join(location, STATE), _chunks(file))
        crc32 = checksum(_chunks(file))
    marker = Marker(
        step=checkpoint.step,
        best_score=checkpoint.best_score,
        chosen_step=checkpoint.chosen_step,
        crc32=crc32,
        unvalidated=checkpoint.unvalidated,
    )
    write_document(storage.join(location, MARKER), marker)
    steps = _steps(folder)
    kept = [step for step, complete in steps.items() if complete and step <= checkpoint.step][:KEPT]
    for step in steps.keys() - kept:
        storage.remove(storage.join(_location(folder, step), MARKER))
        storage.remove(_location(folder, step))


def load_latest(folder: str, says_so: bool) -> Checkpoint | None:
    """The newest sound checkpoint, or None if none was ever completed."""
    steps = [step for step, complete in _steps(folder).items() if complete]
    for step in steps:
        try:
            return _load(_location(folder, step))
        except _DamagedError:
            if says_so:
                note(f"The checkpoint {_location(folder, step)} is damaged. Trying the one before.")
    if steps:
        raise ActspanError(
            f"Every checkpoint in {folder} is damaged. Delete that folder to train from the start."
        )
    return None


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(CHUNK_BYTES), b"")


class _DamagedError(Exception):
    pass


def _load(location: str) -> Checkpoint:
    """A store that cannot be reached is an error, and not damage."""
    try:
        marker = Marker.model_validate_json(storage.read(storage.join(location, MARKER)))
    except ValidationError as error:
        raise _DamagedError from error
    if not storage.exists(storage.join(location, STATE)):
        raise _DamagedError
    content = storage.read(storage.join(location, STATE))
    if zlib_ng.crc32(content) != marker.crc32:
        raise _DamagedError
    state: dict[str, dict[str, Tensor]] = {}
    for key, value in safetensors.load(content).items():
        kind, _, name = key.partition("/")
        state.setdefault(kind, {})[name] = value
    return Checkpoint(marker.step, state, marker.best_score, marker.chosen_step, marker.unvalidated)


def _location(folder: str, step: int) -> str:
    return storage.join(folder, f"step-{step:08d}")


def _steps(folder: str) -> dict[int, bool]:
    """Whether each step's checkpoint is complete, newest first."""
    names = storage.sizes(folder, depth=2)
    steps = {int(found[1]) for name in names if (found := re.match(r"step-(\d+)/", name))}
    return {step: f"step-{step:08d}/{MARKER}" in names for step in sorted(steps, reverse=True)}

"""`history.jsonl`: a line for each optimiser step."""

import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Self

from actspan import storage

HISTORY = "history.jsonl"


class History:
    """On a local disk each line lands as its step ends. An object store gets them at each checkpoint."""

    def __init__(self, folder: str, kept_steps: int) -> None:
        self._location = storage.join(folder, HISTORY)
        self._lines = _lines(self._location)[:kept_steps]  # Later steps will be taken again.
        storage.write(self._location, b"".join(self._lines))
        path = storage.local_path(self._location)
        self._file = path.open("ab", buffering=0) if path else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def append(self, record: dict[str, float]) -> None:
        line = json.dumps(record).encode() + b"\n"
        if self._file:
            self._file.write(line)
        else:
            self._lines.append(line)

    def syncer(self) -> Callable[[], None]:
        """A function that makes the lines so far last. Any thread may call it."""
        if self._file:
            return partial(os.fsync, self._file.fileno())
        return partial(storage.write, self._location, b"".join(self._lines))


def read_history(folder: str) -> Iterator[dict[str, float]]:
    return map(json.loads, _lines(storage.join(folder, HISTORY)))


def _lines(location: str) -> list[bytes]:
    content = storage.read(location) if storage.exists(location) else b""
    return [line for line in content.splitlines(keepends=True) if line.endswith(b"\n")]

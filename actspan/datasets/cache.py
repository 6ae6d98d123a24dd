"""Keeps samples from a remote store on a local disk, up to a size, for all the ranks of a machine.

Training visits videos evenly, so evicting one of a dataset's for another would gain nothing. The cache fills
once, and makes room by dropping other datasets, the longest unopened first.
"""

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from actspan.errors import ActspanError
from actspan.retries import number_from_environment

FOLDER_VARIABLE, LIMIT_VARIABLE, DEFAULT_LIMIT_GIB = "ACTSPAN_CACHE_DIR", "ACTSPAN_CACHE_GIB", 50.0
DATASET_FOLDER = re.compile(r"samples-[0-9a-f]{32}")


class SampleCache:
    def __init__(self, root: Path, limit_bytes: int, fingerprint: str, dataset_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._folder = root / f"samples-{hashlib.sha256(fingerprint.encode()).hexdigest()[:32]}"
        self._tally = root / "samples-tally"
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._locked_tally() as tally:
            self._folder.touch()
            folders = [folder for folder in root.iterdir() if DATASET_FOLDER.fullmatch(folder.name)]
            sizes = {folder: sum(file.stat().st_size for file in os.scandir(folder)) for folder in folders}
            wanted_bytes = sum((sizes | {self._folder: dataset_bytes}).values())
            for folder in sorted(sizes.keys() - {self._folder}, key=lambda folder: folder.stat().st_mtime):
                if wanted_bytes > limit_bytes:
                    shutil.rmtree(folder)
                    wanted_bytes -= sizes.pop(folder)
            if sizes[self._folder] > limit_bytes:  # The limit has been lowered.
                shutil.rmtree(self._folder)
                self._folder.mkdir()
                sizes[self._folder] = 0
            os.pwrite(tally, sum(sizes.values()).to_bytes(8), 0)

    @classmethod
    def from_environment(cls, fingerprint: str, dataset_bytes: int) -> Self | None:
        if not (root := os.environ.get(FOLDER_VARIABLE)):
            return None
        gib = number_from_environment(LIMIT_VARIABLE) if LIMIT_VARIABLE in os.environ else DEFAULT_LIMIT_GIB
        try:
            return cls(Path(root).expanduser(), int(gib * 2**30), fingerprint, dataset_bytes)
        except OSError as error:
            raise ActspanError(f"Cannot use {FOLDER_VARIABLE}={root} as a cache: {error}.") from error

    def get(self, row: int) -> bytes:
        """Empty if it is not there. The caller checks it, so a file need not be written atomically."""
        try:
            return (self._folder / str(row)).read_bytes()
        except OSError:
            return b""

    def put(self, row: int, content: bytes) -> None:
        file = self._folder / str(row)
        with suppress(OSError):  # A full disk must not end a run.
            with self._locked_tally() as tally:
                used_bytes = int.from_bytes(os.pread(tally, 8, 0)) + len(content) * (not file.exists())
                if used_bytes > self._limit_bytes:
                    return
                os.pwrite(tally, used_bytes.to_bytes(8), 0)
                file.touch()
            file.write_bytes(content)

    @contextmanager
    def _locked_tally(self) -> Iterator[int]:
        with open(os.open(self._tally, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file.fileno()

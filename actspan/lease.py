"""Lets one job at a time write to a folder, on a disk or an object store, and outlives no job.

The holder rewrites its claim every few seconds. Another job may follow it, under the next number, once it is
released, its process has gone, or it has stood still for a while. No two clocks are compared.
"""

import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel, ValidationError

from actspan import storage
from actspan.console import note
from actspan.errors import ActspanError

FOLDER = ".lease"
RENEW_SECONDS, EXPIRY_SECONDS = 3.0, 30.0


class _Claim(BaseModel):
    token: str
    host: str
    process_table: str  # process ids mean the same wherever this does
    pid: int
    renewals: int = 0
    released: bool = False

    @property
    def is_over(self) -> bool:
        if self.released or self.process_table != _process_table():
            return self.released
        try:
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return True


class Lease:
    def __init__(self, out: str) -> None:
        self._out, self._folder = out, storage.join(out, FOLDER)
        self._claim = _Claim(
            token=uuid.uuid4().hex, host=socket.gethostname(), process_table=_process_table(), pid=os.getpid()
        )
        self._number, self._confirmed_at, self._is_lost = 0, 0.0, False
        self._closing, self._renewing = threading.Event(), threading.Lock()

    def __enter__(self) -> Self:
        earlier = self._numbers()
        if earlier:
            self._outwait(earlier[-1])
        self._number = max(earlier, default=0) + 1
        self._is_lost = not storage.create(self.location, self._claim.model_dump_json().encode())
        self.require_held()
        for number in earlier:
            storage.remove(self._location(number))
        threading.Thread(target=self._renew_until_closed, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._claim.released = True
        # If the store is away, the claim expires by itself.
        releasing = threading.Thread(target=self._try_renewing, daemon=True)
        releasing.start()
        releasing.join(RENEW_SECONDS)

    @property
    def location(self) -> str:
        return self._location(self._number)

    def require_held(self) -> None:
        """Call it before a write. It costs nothing, unless this job has been frozen or cut off."""
        if not self._is_lost and time.monotonic() - self._confirmed_at > EXPIRY_SECONDS / 2:
            self._renew()
        if self._is_lost:
            raise ActspanError(f"Another job has taken {self._out} over, so this one stops.")

    def _renew(self) -> None:
        with self._renewing:
            started = time.monotonic()
            self._claim.renewals += 1
            if not self._is_lost:
                storage.write(self.location, self._claim.model_dump_json().encode())
                self._is_lost = max(self._numbers(), default=0) > self._number
            self._confirmed_at = started

    def _try_renewing(self) -> None:
        with suppress(ActspanError):  # `require_held` meets the same fault, where it can be reported.
            self._renew()

    def _renew_until_closed(self) -> None:
        while not self._closing.wait(RENEW_SECONDS):
            self._try_renewing()

    def _outwait(self, number: int) -> None:
        first, started, has_said = self._read(number), time.monotonic(), False
        while (claim := self._read(number)) and not claim.is_over:
            if claim != first:
                raise ActspanError(
                    f"Another job is writing to {self._out}: process {claim.pid} on {claim.host}. "
                    "Stop it, or choose another --out."
                )
            if (waited := time.monotonic() - started) > EXPIRY_SECONDS:
                return
            if waited > 2 * RENEW_SECONDS and not has_said:
                has_said = True
                note(
                    f"The last job on {self._out} has gone silent. Waiting {EXPIRY_SECONDS:.0f} s to be sure."
                )
            time.sleep(RENEW_SECONDS / 10)

    def _read(self, number: int) -> _Claim | None:
        try:
            return _Claim.model_validate_json(storage.read(self._location(number)))
        except ValidationError:
            return None

    def _numbers(self) -> list[int]:
        return sorted(int(name) for name in storage.sizes(self._folder) if name.isdecimal())

    def _location(self, number: int) -> str:
        return storage.join(self._folder, f"{number:06d}")


def _process_table() -> str:
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"

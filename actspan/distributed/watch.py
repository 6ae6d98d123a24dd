"""Tells every rank why one has failed, and ends those that would otherwise wait for it in a collective."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from torch import distributed

from actspan.distributed.launch import report_fault
from actspan.errors import ActspanError, StoppedError

POLL_SECONDS = 0.5
SILENCE_SECONDS = 60.0  # after which a rank's machine is taken for dead
UNWIND_SECONDS = 10.0
RESUME = "Run the same command again to resume from the last checkpoint."
LOST = f"Lost contact with another rank: it was killed, or its machine or the network failed. {RESUME}"


class Watch:
    """Each rank beats in the rendezvous store, listens to the next rank's beat, and looks for a fault."""

    def __init__(self, store: distributed.Store, rank: int, count: int) -> None:
        self._store, self._rank, self._count = store, rank, count
        self._cause: str | None = None
        self._heard_at = time.monotonic()
        self._closing = threading.Event()
        self.last_rites: list[Callable[[], object]] = []  # if the main thread cannot be unwound

    def __enter__(self) -> Self:
        if self._count > 1:
            self._listener = threading.Thread(target=self._listen, daemon=True)
            self._listener.start()
            # Separate, since a call to a store whose machine has died blocks for many minutes.
            threading.Thread(target=self._end_if_stuck, daemon=True).start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if self._count > 1 and isinstance(error, Exception) and not isinstance(error, StoppedError):
                self._share(error)
        finally:
            self._closing.set()
            if self._count > 1:  # A thread left inside torch would abort the interpreter's exit.
                self._listener.join(POLL_SECONDS)

    def _share(self, error: Exception) -> None:
        if isinstance(error, ActspanError):
            own = str(error)
        elif isinstance(error, distributed.DistError) or "gloo" in str(error).lower():
            own = LOST
        else:
            own = f"Rank {self._rank} failed with {type(error).__name__}: {error!s:.300}. {RESUME}"
        if self._cause is None:
            with suppress(RuntimeError):
                self._cause = self._store.compare_set("fault", "", own).decode()
                time.sleep(2 * POLL_SECONDS)  # This process may be the store's host.
        cause = self._cause or own
        if cause == LOST or (cause != own and not isinstance(error, ActspanError)):
            raise ActspanError(cause) from error

    def _listen(self) -> None:
        following, beats = (self._rank + 1) % self._count, -1
        changed_at = time.monotonic()
        while self._cause is None and not self._closing.wait(POLL_SECONDS):
            try:
                self._store.add(f"beats/{self._rank}", 1)
                if beats != (beats := self._store.add(f"beats/{following}", 0)):
                    changed_at = time.monotonic()
                elif time.monotonic() - changed_at > SILENCE_SECONDS:
                    silent = f"Rank {following} has not answered for {SILENCE_SECONDS:.0f} s. {RESUME}"
                    self._store.compare_set("fault", "", silent)
                if self._store.check(["fault"]):
                    self._cause = self._store.get("fault").decode()
                self._heard_at = time.monotonic()
            except RuntimeError:
                self._cause = self._cause or LOST

    def _end_if_stuck(self) -> None:
        while self._cause is None and time.monotonic() - self._heard_at < SILENCE_SECONDS:
            if self._closing.wait(POLL_SECONDS):
                return
        if self._closing.wait(UNWIND_SECONDS):
            return
        report_fault(ActspanError(self._cause or LOST))
        threading.Timer(UNWIND_SECONDS, os._exit, [1]).start()
        for rite in self.last_rites:
            rite()
        os._exit(1)

"""SIGTERM only sets a flag. The ranks agree on it where they can stop without losing work."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

requested = threading.Event()


@contextmanager
def on_sigterm(action: Callable[[], None] = requested.set) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Python lets no other handle signals.
        yield
        return
    earlier = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)

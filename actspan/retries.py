"""Which faults of a remote store pass by themselves, and how long to wait for that."""

import errno
import os
import random
import time
from collections.abc import Callable
from typing import TypeVar

from actspan.console import note
from actspan.errors import ActspanError

PATIENCE_VARIABLE, DEFAULT_PATIENCE_SECONDS = "ACTSPAN_RETRY_SECONDS", 300.0
# A store that has never answered is more likely mistyped than down.
FIRST_CONTACT_SECONDS = 10.0
FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.05, 5.0
SILENT_SECONDS = 10.0

_LASTING_KINDS = (ActspanError, FileNotFoundError, FileExistsError, PermissionError, ValueError, ImportError)
_LASTING_ERRNOS = (errno.EINVAL, errno.ENOSYS, errno.ENOSPC, errno.EDQUOT, errno.EISDIR, errno.ENOTDIR)
_REPLY_ERRNOS = (errno.EREMOTEIO, errno.EBUSY)  # s3fs's for 500 and 503, which are answers too
# By name, since importing botocore for a local run would cost a third of a second.
_LASTING_NAMES = ("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "ParamValidationError")

Result = TypeVar("Result")

_answered: set[str] = set()
_noted_at: dict[str, float] = {}
_jitter = random.Random()


def retried(operation: Callable[[], Result], store: str) -> Result:
    """Repeats an idempotent operation through time-outs, 5xx replies and broken connections."""
    started, pause_seconds = time.monotonic(), FIRST_PAUSE_SECONDS
    while True:
        try:
            result = operation()
        except Exception as error:
            failing_seconds = time.monotonic() - started
            if getattr(error, "errno", None) in _REPLY_ERRNOS:
                _answered.add(store)
            if _lasts(error) or failing_seconds > _patience_seconds(store):
                raise
            if min(failing_seconds, time.monotonic() - _noted_at.get(store, started)) > SILENT_SECONDS:
                _noted_at[store] = time.monotonic()
                note(f"{store} has been failing for {failing_seconds:.0f} s. Still trying.")
            time.sleep(pause_seconds * _jitter.uniform(0.5, 1))  # Ranks must not all return at once.
            pause_seconds = min(2 * pause_seconds, MAX_PAUSE_SECONDS)
        else:
            _answered.add(store)
            return result


def _lasts(error: Exception) -> bool:
    return (
        isinstance(error, _LASTING_KINDS)
        or getattr(error, "errno", None) in _LASTING_ERRNOS
        or type(error).__name__ in _LASTING_NAMES
    )


def _patience_seconds(store: str) -> float:
    if PATIENCE_VARIABLE in os.environ:
        return number_from_environment(PATIENCE_VARIABLE)
    return DEFAULT_PATIENCE_SECONDS if store in _answered else FIRST_CONTACT_SECONDS


def number_from_environment(name: str) -> float:
    try:
        return float(os.environ[name])
    except ValueError:
        raise ActspanError(f"{name} is {os.environ[name]!r}, which is not a number.") from None

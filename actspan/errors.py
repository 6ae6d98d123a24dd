"""The one error that users are meant to see."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError


class ActspanError(Exception):
    """A fault whose message names the cause and the remedy. The command line prints no traceback for it."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(without_credentials(message))


class StoppedError(ActspanError):
    """The work was asked to stop, and has. The same call resumes it."""

    exit_status = 143  # as shells report SIGTERM


class UnreadableVideoError(ActspanError):
    """One video's fault, which need not stop the others."""


class IncompleteError(ActspanError):
    """Part of the work failed. `result` holds the rest."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def without_credentials(text: str) -> str:
    """Drops the `user:password@` of any URL, and the secrets in its query."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(
        r"(?i)([?&][\w-]{0,40}(?:sig|signature|token|password|credential|secret|key)=)[^&\s]+", r"\1*", text
    )


def listing(names: Iterable[object], limit: int = 8) -> str:
    """The first few names, quoted, for a message."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more or "none"


def first_fault(error: ValidationError) -> str:
    """Where a document first breaks its schema, and how."""
    fault = error.errors()[0]
    place = ".".join(str(part) for part in fault["loc"])
    found = "" if isinstance(fault["input"], dict | list | bytes) else f" (found {fault['input']!r:.60})"
    message = fault["msg"].removeprefix("Value error, ")
    return f"{place}: {message}{found}" if place else message

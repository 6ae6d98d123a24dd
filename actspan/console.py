"""Text for people. Notes and progress go to stderr: stdout is for results."""

import os
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from actspan.errors import without_credentials

LOG_EVERY_SECONDS = 15.0
QUIET_VARIABLE = "ACTSPAN_QUIET"

_console = Console(
    stderr=True,
    markup=False,
    highlight=False,
    emoji=False,
    soft_wrap=True,
    quiet=QUIET_VARIABLE in os.environ,
)


def note(text: str) -> None:
    _console.print(without_credentials(text))


def aligned(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> str:
    """A plain table. The `left` columns hold names, and are escaped so that they cannot drive a terminal."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join((cell.ljust if i in left else cell.rjust)(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in rows
    )


@contextmanager
def progress(title: str, total: int, done: int = 0, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `advance(count, status)`. A terminal gets a bar; a log file gets a line now and then."""
    bar = Progress(
        TextColumn(title, markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
        TimeRemainingColumn(),
        console=_console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not (shown and _console.is_terminal),
    )
    bar.add_task("", total=total, completed=done)
    task = bar.tasks[0]
    logged_at = time.monotonic()

    def advance(count: int = 1, status: str = "") -> None:
        nonlocal logged_at
        bar.update(task.id, advance=count, description=status)
        if shown and bar.disable and time.monotonic() - logged_at > LOG_EVERY_SECONDS:
            logged_at = time.monotonic()
            left = timedelta(seconds=task.time_remaining or 0)
            note(f"{title} {task.completed:.0f}/{total}, {left} left  {status}".rstrip())

    with bar:
        yield advance

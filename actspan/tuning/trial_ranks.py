"""A Ray worker's ranks, which stay up from trial to trial: starting them takes longer than a stopped trial.

Rank 0 and the worker exchange lines of JSON over a socket pair. The worker sends a job; rank 0 answers at
each rung, and waits to hear whether to go on; at the end it sends null.
"""

import io
import json
import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import IO, Any

from actspan.distributed import stopping
from actspan.distributed.launch import run_rank, started_ranks
from actspan.distributed.launchers import is_first_rank
from actspan.errors import ActspanError, StoppedError
from actspan.workflows.job import Job


class TrialRanks:
    def __init__(self, ranks: int, variables: Mapping[str, str]) -> None:
        self._stack = ExitStack()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._ranks = self._stack.enter_context(
                started_ranks(__name__, str(theirs.fileno()), ranks, variables, (theirs.fileno(),))
            )
            self._line = self._stack.enter_context(ours.makefile("rw"))

    def start(self, job: Job) -> dict[str, float] | None:
        """Returns at the first rung, with its `share`, `step` and `score`; or with None at the end."""
        return self._ask(job.model_dump(mode="json"))

    def go_on(self) -> dict[str, float] | None:
        return self._ask(True)

    def stop(self) -> None:
        self._ask(False)

    def close(self) -> None:
        with suppress(OSError):
            self._stack.close()

    def _ask(self, message: object) -> Any:
        try:
            return _exchange(self._line, message)
        except (OSError, EOFError):
            self._ranks.wait()
            raise ActspanError("The trial's ranks ended without a result.") from None


def _exchange(line: IO[str], message: object) -> Any:
    print(json.dumps(message), file=line, flush=True)
    return _receive(line)


def _receive(line: IO[str]) -> Any:
    if not (text := line.readline()):
        raise EOFError
    return json.loads(text)


def _serve(descriptor: str) -> None:
    from actspan.workflows.rank import run_job

    line = socket.socket(fileno=int(descriptor)).makefile("rw") if is_first_rank() else io.StringIO()

    def next_job() -> Job:
        return Job.model_validate(_receive(line))

    def review(share: float, step: int, score: float) -> bool:
        return bool(_exchange(line, {"share": share, "step": step, "score": score}))

    while True:
        try:
            run_job(next_job, review)
        except StoppedError:
            if stopping.requested.is_set():
                raise
        print("null", file=line, flush=True)


if __name__ == "__main__":
    run_rank(_serve)

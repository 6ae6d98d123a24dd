"""Starts ranks on this machine, and ends them all as soon as one fails."""

import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from actspan import storage
from actspan.console import note
from actspan.distributed.stopping import on_sigterm
from actspan.errors import ActspanError, StoppedError

# The launcher's private folder, through which its ranks get their job, meet, and report a fault.
FOLDER_VARIABLE = "ACTSPAN_LAUNCH_FOLDER"
JOB_FILE, FAULT_FILE = "job.json", "fault.txt"
# Long enough for rank 0 to tell MLflow that the run has failed.
WIND_DOWN_SECONDS = 15.0
# One heap on huge pages. Cached small blocks would pin the gaps between tensors, and keep it growing.
MALLOC_TUNABLES = ":".join(
    f"glibc.malloc.{one}" for one in ("hugetlb=1", "arena_max=1", "tcache_count=0", "mxfast=0")
)


class LocalRanks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._processes: list[subprocess.Popen[bytes]] = []
        self._exits: queue.Queue[tuple[int, int]] = queue.Queue()

    def start(self, module: str, environment: Mapping[str, str], shared_descriptors: tuple[int, ...]) -> None:
        rank = len(self._processes)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            env={**environment, "RANK": str(rank), "LOCAL_RANK": str(rank)},
            stdin=subprocess.PIPE,
            stdout=2,  # Libraries print there, but stdout is for results.
            pass_fds=shared_descriptors,
        )
        self._processes.append(process)
        threading.Thread(target=lambda: self._exits.put((rank, process.wait())), daemon=True).start()

    def terminate(self) -> None:
        for process in self._processes:
            process.terminate()

    def wait(self) -> None:
        """Raises the cause of the first failure."""
        for _ in self._processes:
            rank, status = self._exits.get()
            if status in (StoppedError.exit_status, -signal.SIGTERM):
                # Rank 0 may still be uploading the checkpoint. If the ranks had not yet met, it never ends.
                self._processes[0].wait() if status > 0 else self.terminate()
                raise StoppedError(self._fault() or "Stopped by SIGTERM before training began.")
            if status:
                cause = (
                    f"was killed by {signal.Signals(-status).name}" if status < 0 else "failed as shown above"
                )
                raise ActspanError(
                    (status > 0 and self._fault())
                    or f"Rank {rank} {cause}. Run the same command again to resume from the last checkpoint."
                )

    def end(self) -> None:
        """After a failure, rank 0 notices that it is alone at its next collective, and winds down."""
        has_failed = (
            any(process.returncode for process in self._processes) or sys.exc_info()[0] is KeyboardInterrupt
        )
        for process in self._processes[has_failed:]:
            process.kill()
        for process in self._processes:
            with process, suppress(subprocess.TimeoutExpired):
                try:
                    process.wait(WIND_DOWN_SECONDS)
                finally:
                    process.kill()

    def _fault(self) -> str:
        file = self._folder / FAULT_FILE
        return file.read_text() if file.exists() else ""


@contextmanager
def started_ranks(
    module: str,
    job: str,
    ranks: int,
    variables: Mapping[str, str] | None = None,
    lead_descriptors: tuple[int, ...] = (),
) -> Iterator[LocalRanks]:
    """Runs `python -m module` once per rank. That module hands its work to `run_rank`."""
    with tempfile.TemporaryDirectory(prefix="actspan-") as folder:
        Path(folder, JOB_FILE).write_text(job)
        # The ranks meet through a file and talk over loopback, so no port is open to the network.
        environment = {
            "OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // ranks)),
            "GLIBC_TUNABLES": MALLOC_TUNABLES,
            **os.environ,
            **(variables or {}),
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "WORLD_SIZE": str(ranks),
            FOLDER_VARIABLE: folder,
        }
        started = LocalRanks(Path(folder))
        try:
            for rank in range(ranks):
                started.start(module, environment, () if rank else lead_descriptors)
            yield started
        finally:
            started.end()


def launch(module: str, job: str, ranks: int) -> None:
    with started_ranks(module, job, ranks) as started, on_sigterm(started.terminate):
        started.wait()


def run_rank(work: Callable[[str], object], when_orphaned: Callable[[], None] = lambda: None) -> None:
    """A launched process's main function. `work` receives the job."""

    def die_with_launcher() -> None:
        os.read(0, 1)
        when_orphaned()
        os._exit(1)

    threading.Thread(target=die_with_launcher, daemon=True).start()
    try:
        work(Path(os.environ[FOLDER_VARIABLE], JOB_FILE).read_text())
    except ActspanError as error:
        report_fault(error)
        os._exit(error.exit_status)
    except KeyboardInterrupt:
        os._exit(1)
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # All is written, and tearing down torch takes a second.


def report_fault(error: ActspanError) -> None:
    """To our own launcher, which prints the first; or else to the log."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        storage.create(Path(folder, FAULT_FILE), str(error).encode())
    else:
        note(f"Error: {error}")

"""Starts ranks on this machine, and ends them all as soon as one fails."""

import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

from actspan import storage
from actspan.errors import ActspanError

RENDEZVOUS_VARIABLE = "ACTSPAN_RENDEZVOUS"
JOB_FILE, FAULT_FILE, ENDING_FILE = "job.json", "fault.txt", "ending"
# Long enough for rank 0 to tell MLflow that the run has failed.
WIND_DOWN_SECONDS = 15.0
# One heap on huge pages. Cached small blocks would pin the gaps between tensors, and keep it growing.
MALLOC_TUNABLES = ":".join(
    f"glibc.malloc.{one}" for one in ("hugetlb=1", "arena_max=1", "tcache_count=0", "mxfast=0")
)


def under_launcher() -> bool:
    """Whether this process is already a rank, as under torchrun."""
    return all(name in os.environ for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))


def launch(module: str, job: str, ranks: int) -> None:
    """Runs `python -m module` once per rank. That module hands its work to `run_rank`."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with tempfile.TemporaryDirectory(prefix="actspan-") as folder:
        Path(folder, JOB_FILE).write_text(job)
        # The ranks meet through a file and talk over loopback, so no port is open to the network.
        environment = {
            "OMP_NUM_THREADS": str(max(1, cores // ranks)),
            "GLIBC_TUNABLES": MALLOC_TUNABLES,
            **os.environ,
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
            "WORLD_SIZE": str(ranks),
            RENDEZVOUS_VARIABLE: Path(folder, "rendezvous").as_uri(),
        }
        processes: list[subprocess.Popen[bytes]] = []
        exits: queue.Queue[tuple[int, int]] = queue.Queue()
        try:
            for rank in range(ranks):
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", module, folder],
                    env=environment | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
                    stdin=subprocess.PIPE,
                    stdout=2,  # Libraries print there, but stdout is for results.
                )
                processes.append(process)
                threading.Thread(
                    target=lambda r=rank, p=process: exits.put((r, p.wait())), daemon=True
                ).start()
            for _ in range(ranks):
                rank, status = exits.get()
                if status:
                    raise _failure(Path(folder, FAULT_FILE), rank, status)
        finally:
            _end(processes, Path(folder, ENDING_FILE))


def run_rank(work: Callable[[str], object]) -> None:
    """A launched process's main function. `work` receives the job."""
    folder = Path(sys.argv[1])

    def die_with_launcher() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=die_with_launcher, daemon=True).start()
    try:
        work((folder / JOB_FILE).read_text())
    except ActspanError as error:
        storage.write(folder / FAULT_FILE, str(error).encode())
        os._exit(1)
    except KeyboardInterrupt:
        os._exit(1)
    except Exception:
        # After another rank's exit, an error here is only its echo.
        if not any((folder / name).exists() for name in (FAULT_FILE, ENDING_FILE)):
            traceback.print_exc()
        os._exit(1)
    os._exit(0)  # All is written, and tearing down torch takes a second.


def _failure(fault_file: Path, rank: int, status: int) -> ActspanError:
    if fault_file.exists():
        return ActspanError(fault_file.read_text())
    cause = f"was killed by {signal.Signals(-status).name}" if status < 0 else "failed with the error above"
    return ActspanError(
        f"Rank {rank} {cause}. Run the same command again to resume from the last checkpoint."
    )


def _end(processes: list[subprocess.Popen[bytes]], ending_file: Path) -> None:
    """Rank 0 notices that it is alone at its next collective, and winds down."""
    ending_file.touch()
    for process in processes[1:]:
        process.kill()
    for process in processes:
        with process:
            try:
                process.wait(WIND_DOWN_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()

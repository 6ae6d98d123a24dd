"""Joins a Ray cluster, or starts a private one that talks to nobody and leaves nothing behind."""

import logging
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from actspan.distributed.launch import FAULT_FILE, FOLDER_VARIABLE, JOB_FILE, run_rank
from actspan.distributed.stopping import on_sigterm
from actspan.errors import ActspanError, StoppedError

OBJECT_STORE_BYTES = 100 << 20  # Only settings and scores pass through it.


def run_driver(module: str, job: str, address: str | None) -> None:
    """Runs `python -m module`, which hands its work to `drive`, in a process session of its own.

    Ray reads its settings when it is imported, so only a new process is sure to have ours. Whichever of the
    two processes outlives the other ends the session, and with it every process that Ray started.
    """
    # Ray's socket paths lie under this folder, and must stay short.
    with tempfile.TemporaryDirectory(prefix="actspan-", dir=os.environ.get("RAY_TMPDIR", "/tmp")) as folder:
        Path(folder, JOB_FILE).write_text(job)
        environment = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_COLOR_PREFIX": "0",
            **os.environ,
            FOLDER_VARIABLE: folder,
        }
        if address is None:
            environment |= {
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps every port on loopback.
                "RAY_AUTH_MODE": "token",  # Loopback is open to this machine's other users.
                "RAY_AUTH_TOKEN": secrets.token_hex(32),
                "PYTHONUSERBASE": site.getuserbase(),
            }
        command = [sys.executable, "-P", "-m", module]
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=2, start_new_session=True
        ) as driver:
            stopped = threading.Event()

            def stop() -> None:
                stopped.set()
                driver.kill()

            try:
                with on_sigterm(stop):
                    # Its id stays ours until it is reaped.
                    os.waitid(os.P_PID, driver.pid, os.WEXITED | os.WNOWAIT)
            finally:
                _end_session(driver.pid)
        if stopped.is_set():
            raise StoppedError("Stopped by SIGTERM. Run the same command again to resume.")
        if driver.returncode:
            fault = Path(folder, FAULT_FILE)
            raise ActspanError(
                fault.read_text()
                if fault.exists()
                else "Ray's driver failed. Run the same command again to resume."
            )


def drive(work: Callable[[str], object]) -> None:
    """The driver's main function. `work` receives the job."""

    def orphaned() -> None:
        _end_session(os.getpid())
        shutil.rmtree(os.environ[FOLDER_VARIABLE], ignore_errors=True)

    run_rank(work, orphaned)


@contextmanager
def ray_joined(address: str | None) -> Iterator[dict[str, str]]:
    """Yields the variables that give Ray's work the user's home again, with its credentials and caches."""
    import ray

    if address is not None:
        try:
            ray.init(address, logging_level=logging.ERROR, ignore_reinit_error=True)
        except Exception as error:  # Ray raises many kinds.
            raise ActspanError(f"Cannot join the Ray cluster at {address}: {error}") from error
        try:
            yield {}
        finally:
            ray.shutdown()
        return

    # Unless its home has this file, Ray's head asks three clouds' metadata addresses where it is running.
    private, home = os.environ[FOLDER_VARIABLE], str(Path.home())
    Path(private, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = private
    cores = len(os.sched_getaffinity(0))
    try:
        ray.init(
            "local",
            num_cpus=cores if cores != os.cpu_count() else None,  # Slurm gives a job some of them.
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            resources={"TPU": 0},  # Describing a TPU asks a metadata address too.
            logging_level=logging.ERROR,
            _temp_dir=private,
        )
    finally:
        os.environ["HOME"] = home
    yield {"HOME": home}


def _end_session(leader: int) -> None:
    """Kills every process in the session, apart from this one, until none is left."""
    while members := [process for process in psutil.process_iter() if _lives_in(process, leader)]:
        for process in members:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.02)


def _lives_in(process: psutil.Process, session: int) -> bool:
    try:
        is_member = process.pid != os.getpid() and os.getsid(process.pid) == session
        return is_member and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, OSError):
        return False

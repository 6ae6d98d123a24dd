"""Runs each measurement in a process of its own, so that its memory is its own."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

# A process inherits its parent's peak memory, so a small one stands between.
WATCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=2, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    gib: float  # the peak resident memory of its largest process


def whole(*command, **options):
    """From start to exit."""
    with tempfile.TemporaryFile() as log:
        watcher = sys.executable, "-S", "-c", WATCHER, *map(str, command)
        if (result := subprocess.run(watcher, stdout=subprocess.PIPE, stderr=log, **options)).returncode:
            log.seek(0)
            sys.exit(f"{' '.join(watcher[4:])} failed:\n{log.read().decode()[-3000:]}")
    return Measured(*map(float, result.stdout.split()))


def command(*arguments, **options):
    return whole(sys.executable, "-m", "actspan", *arguments, **options)


def called(function, **arguments):
    """A module-level function that returns the seconds that it has measured itself."""
    with tempfile.NamedTemporaryFile() as result:
        module = Path(sys.modules[function.__module__].__file__).stem
        job = json.dumps([module, function.__name__, arguments, result.name], default=str)
        gib = whole(sys.executable, __file__, job).gib
        return Measured(json.loads(result.read()), gib)


def mean_seconds(work, items, untimed):
    """Of `work(item)`. Making the items is not timed."""
    seconds = []
    for item in items:
        started = time.perf_counter()
        work(item)
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return statistics.mean(seconds[untimed:])


def training(recipe, data, out, untimed, timed, keys, nproc=1, **options):
    """The mean step of `actspan train`, and its peak memory."""
    from actspan.distributed.history import read_history

    keys = {"data.test": "null", "train.max_steps": untimed + timed, "train.checkpoint_every": 10**6} | keys
    arguments = [f"{key}={value}" for key, value in keys.items() if key != "proposals"]
    arguments += ["--proposals", keys["proposals"]] if "proposals" in keys else []
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{out.parent}/mlflow.db"} | options
    gib = command(
        "train", recipe, "--data", data, "--out", out, "--nproc", nproc, *arguments, env=environment
    ).gib
    return Measured(
        statistics.mean(step["seconds"] for step in read_history(str(out)) if step["step"] > untimed), gib
    )


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def cores():
    return len(psutil.Process().cpu_affinity())


if __name__ == "__main__":
    module, name, arguments, result = json.loads(sys.argv[1])
    Path(result).write_text(json.dumps(getattr(__import__(module), name)(**arguments)))

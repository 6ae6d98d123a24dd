"""Mean seconds per training step, measured alike for actspan and for a peer."""

import statistics
import time

import actspan
from actspan.distributed.history import read_history


def our_seconds(recipe, folder, untimed, timed, overrides, **options):
    """Whole steps of `actspan train` on `folder/data`, reading and preparing the data included."""
    keys = {"data.test": None, "train.max_steps": untimed + timed, **overrides}
    out = folder / recipe
    actspan.train(
        recipe, folder / "data", out, overrides=keys, tracking_uri=f"sqlite:///{folder}/mlflow.db", **options
    )
    return statistics.mean(step["seconds"] for step in read_history(str(out)) if step["step"] > untimed)


def peer_seconds(batch_of, take_step, untimed, timed):
    """`take_step(batch_of(step))`, with the batch already in memory."""
    seconds = []
    for step in range(untimed + timed):
        batch = batch_of(step)
        started = time.perf_counter()
        take_step(batch)
        seconds.append(time.perf_counter() - started)
    return statistics.mean(seconds[untimed:])


def report(name, ours, theirs):
    beside = f", the authors' code {theirs:.3f} s: {theirs / ours:.2f}x" if theirs else ""
    print(f"{name} step: actspan {ours:.3f} s{beside}", flush=True)

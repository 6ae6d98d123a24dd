"""Spreads extraction over a Ray cluster. Each worker reads its videos and stores its results itself."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, Self

import ray

from actspan.datasets.pieces import Pieces
from actspan.distributed.ray_cluster import ray_joined
from actspan.errors import ActspanError
from actspan.temporal.extraction import Extraction
from actspan.temporal.timeline import Timing
from actspan.workflows.extractors import ExtractorSpec, Outcome, PieceMaker, Task

CPUS_PER_WORKER = 4
RESTARTS = 3  # of a worker whose machine has died


class ClusterPieceMaker(PieceMaker):
    def __init__(self, spec: ExtractorSpec, pieces: Pieces, address: str) -> None:
        super().__init__(spec, pieces)
        self._address, self._stack = address, ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(ray_joined(self._address))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        on_gpus = any(node.get("GPU") for node in nodes)
        self._shapes = [shape for node in nodes for shape in _workers_for(node, on_gpus)]
        self._workers = [self._worker(self._shapes[0])] if self._shapes else []
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def describe(self) -> tuple[Extraction, Timing]:
        if not self._workers:
            raise ActspanError(f"The Ray cluster at {self._address} has no CPU to work on.")
        return _result(self._workers[0].describe.remote())

    def make_all(self, tasks: list[Task], show: Callable[[str], None]) -> Iterator[Outcome]:
        self._workers += map(self._worker, self._shapes[1 : len(tasks)])
        waiting, expected = tasks[::-1], self.describe()
        # A worker gets its first video once it has loaded its models, so one that never starts holds none.
        running = {worker.describe.remote(): worker for worker in self._workers}
        loading, unfinished = set(running), len(tasks)
        while unfinished:
            (ready,), _ = ray.wait(list(running))
            worker, result = running.pop(ready), _result(ready)
            if ready not in loading:
                unfinished -= 1
                yield result
            elif result != expected:
                raise ActspanError(
                    f"The cluster's machines hold different weights for {self.spec.encoder!r}."
                )
            if waiting:
                running[worker.make.remote(waiting.pop())] = worker

    def _worker(self, shape: dict[str, int]) -> Any:
        remote: Any = ray.remote(PieceMaker)
        options = {"max_restarts": RESTARTS, "max_task_retries": RESTARTS, **shape}
        return remote.options(**options).remote(self.spec, self.pieces)


def _workers_for(node: dict[str, float], on_gpus: bool) -> list[dict[str, int]]:
    cpus = int(node.get("CPU", 0))
    count = int(node.get("GPU", 0)) if on_gpus else -(-cpus // CPUS_PER_WORKER)
    return [{"num_cpus": min(CPUS_PER_WORKER, cpus // count), "num_gpus": int(on_gpus)} for _ in range(count)]


def _result(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        raise ActspanError(
            str(cause)
            if isinstance(cause, ActspanError)
            else f"A Ray worker failed. Finished work is kept: {error}"
        ) from error

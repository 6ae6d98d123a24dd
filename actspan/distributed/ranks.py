"""This process's place among the ranks, and the few collectives that the loop needs."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from actspan.distributed.hardware import local_device, tune_process
from actspan.distributed.launch import FOLDER_VARIABLE
from actspan.distributed.watch import Watch

COLLECTIVE_TIMEOUT = timedelta(minutes=30)

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (immutable)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def sum(self, values: Tensor) -> Tensor:
        total = values.to(self.device, copy=True)
        if self.count > 1:
            distributed.all_reduce(total)
        return total

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank."""
        gathered: list[Any] = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(gathered, value)
        return gathered

    def from_lead(self, make: Callable[[], Value]) -> Value:
        """What `make` gives on rank 0, on every rank."""
        value: list[Any] = [make() if self.leads else None]
        if self.count > 1:
            distributed.broadcast_object_list(value)
        return value[0]

    def barrier(self) -> None:
        self.sum(torch.zeros(1)).item()


@contextmanager
def joined_ranks() -> Iterator[tuple[Ranks, Watch]]:
    """Joins the group that the launcher's environment describes. A failure in the block reaches all ranks."""
    rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    ranks = Ranks(rank, count, local_device(int(os.environ["LOCAL_RANK"])))
    tune_process()
    store = _store(ranks)
    # The store may outlive an attempt, and so may what was posted in it.
    own_keys = distributed.PrefixStore(ranks.from_lead(lambda: uuid.uuid4().hex), store.clone())
    with Watch(own_keys, rank, count) as watch:
        yield ranks, watch


@cache
def _store(ranks: Ranks) -> distributed.Store:
    folder = os.environ.get(FOLDER_VARIABLE)
    url = Path(folder, "rendezvous").as_uri() if folder else "env://"
    store, _, _ = next(distributed.rendezvous(url, ranks.rank, ranks.count, timeout=COLLECTIVE_TIMEOUT))
    on_gpu = ranks.device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(ranks.device)
    if not distributed.is_initialized():
        # torchrun keeps its store through a restart, with the dead ranks' addresses in it.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        distributed.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=distributed.PrefixStore(f"attempt-{attempt}", store),
            timeout=COLLECTIVE_TIMEOUT,
            rank=ranks.rank,
            world_size=ranks.count,
        )
    return store

"""This process's place among the ranks, and the few collectives that the loop needs."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from actspan.distributed.hardware import local_device, tune_process
from actspan.distributed.launch import RENDEZVOUS_VARIABLE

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

    def barrier(self) -> None:
        self.sum(torch.zeros(1)).item()


def join_ranks() -> Ranks:
    """Joins the group that the launcher's environment describes."""
    rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device = local_device(int(os.environ["LOCAL_RANK"]))
    tune_process()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            init_method=os.environ.get(RENDEZVOUS_VARIABLE, "env://"),
            timeout=COLLECTIVE_TIMEOUT,
            rank=rank,
            world_size=count,
        )
    return Ranks(rank, count, device)

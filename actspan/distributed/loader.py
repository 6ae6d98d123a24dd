"""Each step's batches for one rank, prepared ahead of need."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch

from actspan.datasets.dataset import Dataset
from actspan.datasets.plan import Plan, deal
from actspan.datasets.stream import stream
from actspan.distributed.ranks import Ranks
from actspan.models.method import Draw, Method, TrainingBatch, with_each_tensor
from actspan.temporal.sample import Sample

CACHE_BYTES = 2 << 30


@dataclass(frozen=True)
class Hand:
    """One rank's part of one accumulation pass."""

    videos: list[str]
    batch: TrainingBatch


class _Slot(NamedTuple):
    step: int
    place: int  # in the global batch
    row: int
    follows_partner: bool


class Loader:
    def __init__(
        self, dataset: Dataset, plan: Plan, method: Method, precompute: Callable[[Sample], Sample]
    ) -> None:
        self._dataset, self._plan, self._method, self._precompute = dataset, plan, method, precompute
        self._costs = method.costs(dataset.column("snippets"))
        self._cache: dict[int, Sample] = {}
        self._cache_lock = threading.Lock()
        self.cached_bytes = 0

    def hands(self, steps: range, ranks: Ranks, accumulation: int) -> Iterator[list[Hand]]:
        dealt = (self._deal(step, ranks.count * accumulation)[ranks.rank :: ranks.count] for step in steps)
        return stream(
            self._dataset,
            dealt,
            lambda hands: [slot.row for hand in hands for slot in hand],
            partial(self._prepare, ranks.device),
            self._read,
        )

    def _deal(self, step: int, hands: int) -> list[list[_Slot]]:
        groups = self._plan.groups(step)
        firsts = list(accumulate(map(len, groups), initial=0))
        return [
            [
                _Slot(step, firsts[group] + i, row, i > 0)
                for group in hand
                for i, row in enumerate(groups[group])
            ]
            for hand in deal([self._costs[rows].sum() for rows in groups], hands)
        ]

    def _read(self, row: int) -> Sample:
        """Videos come up evenly, so the cache fills once: evicting would gain nothing."""
        if row in self._cache:
            return self._cache[row]
        sample = self._precompute(self._dataset.read(row))
        with self._cache_lock:
            if (
                sample.precomputed
                and row not in self._cache
                and self.cached_bytes + sample.precomputed.size_bytes <= CACHE_BYTES
            ):
                self._cache[row] = sample
                self.cached_bytes += sample.precomputed.size_bytes
        return sample

    def _prepare(self, device: torch.device, hands: list[list[_Slot]], samples: list[Sample]) -> list[Hand]:
        unread, prepared = iter(samples), []
        for hand in hands:
            draws = [
                Draw(next(unread), self._plan.random(slot.step, slot.place), slot.follows_partner)
                for slot in hand
            ]
            batch = self._method.training_batch(draws)
            if device.type == "cuda":  # Only pinned memory is copied while the GPU works.
                with torch.cuda.device(device):  # A new thread starts on the first GPU.
                    batch = with_each_tensor(batch, torch.Tensor.pin_memory)
            prepared.append(Hand([draw.sample.video for draw in draws], batch))
        return prepared

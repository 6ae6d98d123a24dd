"""Which videos each step trains on, and on which rank: a function of the seed and the step alone."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

# Keeps the plan's random streams apart from each other.
_ORDER, _SLOT = 1, 2


@dataclass(frozen=True)
class Plan:
    rows: np.ndarray  # the training videos
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return len(self.rows) // self.batch_size

    def batch(self, step: int) -> np.ndarray:
        """The rows of a step's global batch, by slot. Each epoch's incomplete batch is dropped."""
        epoch, place = divmod(step, self.steps_per_epoch)
        order = _epoch_order(self.seed, epoch, len(self.rows))
        return self.rows[order[place * self.batch_size : (place + 1) * self.batch_size]]

    def random(self, step: int, slot: int) -> np.random.Generator:
        """The source of one sample's crop and dropout, whichever rank it goes to."""
        return np.random.default_rng([_SLOT, self.seed, step, slot])


def deal(costs: Sequence[int] | np.ndarray, hands: int) -> list[list[int]]:
    """Splits items into hands of about equal cost, the dearest first. Some hands may be empty."""
    dealt: list[list[int]] = [[] for _ in range(hands)]
    loads = [(0, hand) for hand in range(hands)]
    for item in np.argsort(-np.asarray(costs), kind="stable").tolist():
        load, hand = loads[0]
        dealt[hand].append(item)
        heapq.heapreplace(loads, (load + int(costs[item]), hand))
    return [sorted(hand) for hand in dealt]


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, videos: int) -> np.ndarray:
    return np.random.default_rng([_ORDER, seed, epoch]).permutation(videos)

"""Which videos each step trains on, and on which rank: a function of the seed and the step alone."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from actspan.datasets.dataset import Dataset

# Keeps the plan's random streams apart from each other.
_ORDER, _SLOT, _PAIRS = 1, 2, 3


@dataclass(frozen=True)
class Plan:
    rows: np.ndarray  # the training videos
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return len(self.rows) // self.batch_size

    def groups(self, step: int) -> list[list[int]]:
        """The rows of a step's global batch, in groups that must stay on one rank.

        Each epoch's incomplete batch is dropped.
        """
        epoch, place = divmod(step, self.steps_per_epoch)
        order = _epoch_order(self.seed, epoch, len(self.rows))
        return self.rows[order[place * self.batch_size : (place + 1) * self.batch_size], None].tolist()

    def random(self, step: int, slot: int) -> np.random.Generator:
        """The source of one sample's crop and dropout, whichever rank it goes to."""
        return np.random.default_rng([_SLOT, self.seed, step, slot])


@dataclass(frozen=True)
class PairedPlan(Plan):
    """CO2-Net's batches: pairs of videos of one class, then any videos, all drawn with replacement."""

    pairs: int
    class_rows: list[np.ndarray]  # the videos of each class that has at least two

    def groups(self, step: int) -> list[list[int]]:
        random = np.random.default_rng([_PAIRS, self.seed, step])
        classes = random.integers(len(self.class_rows), size=self.pairs)
        paired = [random.choice(self.class_rows[label], 2, replace=False).tolist() for label in classes]
        return paired + random.choice(self.rows, (self.batch_size - 2 * self.pairs, 1)).tolist()


def plan_for(dataset: Dataset, rows: np.ndarray, batch_size: int, seed: int, pairs: int) -> Plan:
    if pairs:
        labels, owners = dataset.flattened("labels", rows)
        by_class = np.split(rows[owners[np.argsort(labels, kind="stable")]], np.bincount(labels).cumsum())
        if class_rows := [own for own in by_class if len(own) > 1]:
            return PairedPlan(rows, batch_size, seed, pairs, class_rows)
    return Plan(rows, batch_size, seed)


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

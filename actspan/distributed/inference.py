"""Runs a network over whole videos, on one rank or shared among them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from actspan.console import progress
from actspan.datasets.dataset import Dataset
from actspan.datasets.plan import deal
from actspan.datasets.stream import stream
from actspan.distributed import stopping
from actspan.distributed.config import Precision
from actspan.distributed.hardware import compute_dtype
from actspan.distributed.ranks import Ranks
from actspan.errors import StoppedError
from actspan.models.layers import rounded
from actspan.models.method import Detector
from actspan.temporal.sample import Sample
from actspan.temporal.segments import Segments

BATCH_SNIPPETS = {"cpu": 4096, "cuda": 32_768}
BATCH_VIDEOS = 64
BF16_FROM_PARAMETERS = 5_000_000  # A smaller network gains too little to pay for the rounding.


def without_answers(sample: Sample) -> Sample:
    return replace(sample, segments=None, labels=None)


@dataclass(frozen=True)
class Predictor:
    detector: Detector
    network: nn.Module  # on the ranks' device
    ranks: Ranks
    precision: Precision = "auto"
    reveal: Callable[[Sample], Sample] = without_answers  # what the detector may know of a video

    @torch.no_grad()
    def detect(self, samples: Sequence[Sample]) -> dict[str, Segments]:
        found = self.detector.detect(self._rounded_network, list(map(self.reveal, samples)), self._dtype)
        return dict(zip((sample.video for sample in samples), found, strict=True))

    def detect_rows(
        self, dataset: Dataset, rows: np.ndarray, title: str | None = None
    ) -> dict[str, Segments]:
        """Each video is predicted once, and every rank gets them all."""
        snippets = dataset.column("snippets")
        own = rows[deal(snippets[rows], self.ranks.count)[self.ranks.rank]]
        batches = _batches(own.tolist(), snippets, BATCH_SNIPPETS[self.ranks.device.type])
        found: dict[str, Segments] = {}
        with progress(title or "", len(own), shown=bool(title) and self.ranks.leads) as advance:
            for samples in stream(dataset, batches, list, lambda _, samples: samples):
                if stopping.requested.is_set():
                    break
                found |= self.detect(samples)
                advance(len(samples))
        found = {video: segments for part in self.ranks.gather(found) for video, segments in part.items()}
        if len(found) < len(rows):
            raise StoppedError("Stopped by SIGTERM. Run the same command again to resume.")
        return {video: found[video] for video in dataset.ids(rows)}

    @cached_property
    def _dtype(self) -> torch.dtype:
        is_small = sum(weight.numel() for weight in self.network.parameters()) < BF16_FROM_PARAMETERS
        return compute_dtype(
            "fp32" if self.precision == "auto" and is_small else self.precision, self.ranks.device
        )

    @cached_property
    def _rounded_network(self) -> nn.Module:
        return rounded(self.network, self._dtype)


def _batches(rows: list[int], snippets: np.ndarray, budget: int) -> Iterator[list[int]]:
    batch: list[int] = []
    for row in rows:
        if batch and (len(batch) == BATCH_VIDEOS or snippets[batch].sum() + snippets[row] > budget):
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch

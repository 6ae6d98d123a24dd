"""All that training and prediction know of a method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from actspan.temporal.sample import Sample
from actspan.temporal.segments import Segments


class TrainingBatch(NamedTuple):
    inputs: Any
    targets: Any
    counts: Tensor  # what the losses divide by; summed over the global batch for `begin_step`
    snippets: int


class Objective(nn.Module, ABC):
    """Maps (outputs, targets) to named terms, whose sum over the global batch is the loss.

    Its buffers are checkpointed.
    """

    @abstractmethod
    def begin_step(self, counts: Tensor) -> None:
        """Called once per optimiser step, with the same global counts on every rank."""


class Method(ABC):
    """Batches may hold no video. The network must then make the same calls as for any other."""

    @abstractmethod
    def build_network(self, calibration: Sequence[Sample] = ()) -> nn.Module:
        """A network called as `network(inputs, dtype)`. Training supplies a few of its samples."""

    @abstractmethod
    def build_objective(self) -> Objective: ...

    @abstractmethod
    def costs(self, snippets: np.ndarray) -> np.ndarray:
        """The relative work of training on videos of these lengths, by which ranks are balanced."""

    @abstractmethod
    def training_batch(
        self, samples: Sequence[Sample], randoms: Sequence[np.random.Generator]
    ) -> TrainingBatch:
        """All of a sample's randomness must come from its own generator."""

    @abstractmethod
    def prediction_inputs(self, samples: Sequence[Sample]) -> Any: ...

    @abstractmethod
    def decode(self, outputs: Any, samples: Sequence[Sample]) -> list[Segments]:
        """Each video's ranked detections, in seconds."""


def to_device(nested: Any, device: Any) -> Any:
    """Moves the tensors in nested tuples, named or not."""
    if isinstance(nested, Tensor):
        return nested.to(device, non_blocking=True)
    if isinstance(nested, tuple):
        return getattr(nested, "_make", tuple)(to_device(part, device) for part in nested)
    return nested

"""All that training and prediction know of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from actspan.errors import ActspanError
from actspan.temporal.sample import Sample
from actspan.temporal.segments import Segments


class Draw(NamedTuple):
    """One slot of a step's global batch."""

    sample: Sample
    random: np.random.Generator  # the source of all this sample's randomness
    follows_partner: bool = False  # whether it and the draw before it were paired for sharing a class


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
    def begin_step(self, counts: Tensor, progress: float) -> None:
        """Called once per optimiser step, alike on every rank. `progress` is this epoch over all epochs."""


class Detector(ABC):
    @abstractmethod
    def build_network(self, calibration: Sequence[Sample] = ()) -> nn.Module:
        """Training supplies a few of its samples. Otherwise stored weights will follow."""

    def network_with(self, weights: dict[str, Tensor]) -> nn.Module:
        """It holds these very tensors, and takes no memory for sizes that they contradict."""
        with torch.device("meta"):
            network = self.build_network()
        network.load_state_dict(weights, assign=True)
        return network

    @abstractmethod
    def detect(self, network: nn.Module, samples: Sequence[Sample], dtype: torch.dtype) -> list[Segments]:
        """Each video's ranked detections, in seconds."""


class Method(Detector):
    """A detector that can be trained, as `objective(network(inputs, dtype), targets)`.

    Batches may hold no video. The network must then make the same calls as for any other.
    """

    @abstractmethod
    def build_objective(self) -> Objective: ...

    def costs(self, snippets: np.ndarray) -> np.ndarray:
        """The relative work of training on videos of these lengths, by which ranks are balanced."""
        return snippets

    def pairs(self, batch_size: int) -> int:
        """How many pairs of videos that share a class each global batch should hold."""
        return 0

    def for_graphs(self) -> "Method | None":
        """The same method with batches of only a few shapes, if it can have them, for CUDA graphs."""
        return None

    def precompute(self, network: nn.Module, sample: Sample, dtype: torch.dtype) -> Sample:
        """Work that no parameter or step affects. The loop keeps a sample that has it as `precomputed`."""
        return sample

    @abstractmethod
    def training_batch(self, draws: Sequence[Draw]) -> TrainingBatch: ...


def require_finite(sample: Sample, *outputs: np.ndarray) -> None:
    if not all(np.isfinite(output).all() for output in outputs):
        raise ActspanError(
            f"The model's output for video {sample.video!r} is not finite. "
            "Check that its features are on the scale of the training features."
        )


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def to_device(nested: Any, device: Any) -> Any:
    return with_each_tensor(nested, lambda tensor: tensor.to(device, non_blocking=True))


def with_each_tensor(nested: Any, change: Callable[[Tensor], object]) -> Any:
    """In nested tuples, named or not."""
    if isinstance(nested, Tensor):
        return change(nested)
    if isinstance(nested, tuple):
        return getattr(nested, "_make", tuple)(with_each_tensor(part, change) for part in nested)
    return nested

"""Checkpoints from other code."""

import io
from typing import Self

import torch
from torch import Tensor

from actspan.errors import ActspanError, listing


class ForeignWeights:
    """Hands out each weight once, so that one that is missing or left over is an error."""

    def __init__(self, weights: dict[str, Tensor], source: str) -> None:
        self.unused, self._source = dict(weights), source

    @classmethod
    def read(cls, content: bytes, source: str, entry: str | None) -> Self:
        """The state dict under `entry`, or the whole file. Nothing in the file can run code."""
        try:
            weights = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except Exception as error:  # torch raises many kinds, and its messages suggest loading unsafely.
            raise ActspanError(
                f"{source} is not a PyTorch checkpoint of tensors and plain values only. "
                "It is damaged, or holds objects that could run code."
            ) from error
        if entry and isinstance(weights, dict):
            weights = weights.get(entry)
        if not isinstance(weights, dict) or not all(isinstance(value, Tensor) for value in weights.values()):
            layout = f"weights under {entry!r}" if entry else "a bare state dict"
            raise ActspanError(f"{source} is not in the layout of this recipe's authors: {layout}.")
        return cls(
            {str(key).removeprefix("module."): value.float() for key, value in weights.items()}, source
        )

    def take(self, key: str) -> Tensor:
        if key not in self.unused:
            raise ActspanError(f"{self._source} lacks the weight {key!r}.")
        return self.unused.pop(key)

    def require_all_taken(self) -> None:
        if self.unused:
            raise ActspanError(
                f"{self._source} has weights for layers that actspan does not build: "
                f"{listing(self.unused, 3)}."
            )

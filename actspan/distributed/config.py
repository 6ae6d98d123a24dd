"""The recipe's `train` section."""

import math
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from actspan.schema import Fraction, Strict

Precision = Literal["auto", "fp32", "bf16"]
FINAL_LR = 1e-8


class TrainConfig(Strict):
    epochs: PositiveInt = 35
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt = 2
    lr: PositiveFloat = 1e-4
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup_share: Fraction = 1 / 7
    optimiser: Literal["adamw", "adam"] = "adamw"
    weight_decay: NonNegativeFloat = 0.05
    clip_norm: PositiveFloat | None = 1.0
    ema_decay: Fraction = 0.999  # 0: no average
    ema_warmup: bool = True
    validations: PositiveInt = 8
    precision: Precision = "auto"
    accumulation: PositiveInt = 1
    zero_stage: Annotated[int, Field(ge=0, le=3)] | None = None  # None: 2 on several ranks, else 0
    checkpoint_every: PositiveInt = 200
    cuda_graphs: bool = True

    def total_steps(self, videos: int) -> int:
        return self.max_steps or self.epochs * (videos // self.batch_size)

    def lr_at(self, step: int, total_steps: int) -> float:
        """A linear warm-up from zero, then the schedule. Steps count from 0."""
        warmup_steps = round(self.warmup_share * total_steps)
        if step < warmup_steps and warmup_steps > 1:
            return self.lr * step / (warmup_steps - 1)
        if self.schedule == "constant":
            return self.lr
        progress = max(0, step - warmup_steps) / max(1, total_steps - warmup_steps)
        return FINAL_LR + (self.lr - FINAL_LR) * (1 + math.cos(math.pi * progress)) / 2

    def ema_decay_at(self, step: int) -> float:
        """Warmed up, the average covers about the last tenth of the steps, and forgets the first."""
        return min(self.ema_decay, (1 + step) / (10 + step)) if self.ema_warmup else self.ema_decay


class MilTrainConfig(TrainConfig):
    """With the defaults of CO2-Net's and P-MIL's authors."""

    epochs: PositiveInt = 200
    batch_size: PositiveInt = 10
    lr: PositiveFloat = 5e-5
    schedule: Literal["cosine", "constant"] = "constant"
    warmup_share: Fraction = 0.0
    optimiser: Literal["adamw", "adam"] = "adam"
    weight_decay: NonNegativeFloat = 1e-3
    clip_norm: PositiveFloat | None = None
    ema_decay: Fraction = 0.0

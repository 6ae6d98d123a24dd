"""The recipe sections that a method owns. Defaults are ActionFormer's for THUMOS14."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from actspan.schema import Fraction, Ratio, Strict
from actspan.temporal.sample import MAX_SUBJECTS


class ModelConfig(Strict):
    width: PositiveInt = 512
    heads: PositiveInt = 4
    levels: Annotated[int, Field(ge=1, le=16)] = 6
    window: Annotated[int, Field(ge=1, le=1025)] = 19
    global_top_level: bool = False
    head_convolutions: Annotated[int, Field(ge=1, le=16)] = 3
    drop_path: Fraction = 0.1
    standardise: bool = False
    revive_offsets: bool = False
    resize_to: Annotated[int, Field(ge=1, le=16_384)] | None = None
    position_encoding: bool = False
    class_agnostic: bool = False
    subjects: Annotated[int, Field(ge=1, le=MAX_SUBJECTS)] = 6
    subject_depth: Annotated[int, Field(ge=1, le=64)] = 8
    subject_dropout: Fraction = 0.0
    subject_width: PositiveInt | None = None  # None: the features' own

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads, {self.heads}")
        if self.window % 2 == 0:
            raise ValueError(f"window {self.window} must be odd")
        if self.resize_to is None and (self.position_encoding or self.global_top_level):
            raise ValueError("position_encoding and global_top_level need a fixed length: set resize_to")
        return self


class AugmentConfig(Strict):
    crop_snippets: PositiveInt = 2304
    min_crop_ratio: Ratio = 0.9
    max_speed_ratio: Annotated[float, Field(ge=1, le=4)] = 1.0


class LossConfig(Strict):
    regression: Literal["diou", "giou"] = "diou"
    lambda_regression: NonNegativeFloat = 1.0
    label_smoothing: Fraction = 0.0
    initial_normaliser: PositiveFloat = 100.0


class DecodeConfig(Strict):
    min_score: Ratio = 0.001
    candidates_per_level: PositiveInt = 2000
    min_length_snippets: NonNegativeFloat = 0.05
    sigma: PositiveFloat = 0.5
    per_class: bool = True
    voting_tiou: Ratio | None = None
    max_detections: PositiveInt = 200
    caps_per_snippets: PositiveInt | None = None  # None: both caps hold per video, however long


class SupervisedConfig(Strict):
    method: Literal["actionformer", "petal"]
    model: ModelConfig = ModelConfig()
    augment: AugmentConfig = AugmentConfig()
    loss: LossConfig = LossConfig()
    decode: DecodeConfig = DecodeConfig()

"""The recipe sections of the weak methods. Defaults are the authors' for THUMOS14."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from actspan.schema import Fraction, Ratio, Strict

Share = Annotated[float, Field(ge=0, le=1)]


class SmilModelConfig(Strict):
    network: Literal["co2", "plain"] = "co2"
    width: PositiveInt | None = None  # None: the streams' total
    attention_width: PositiveInt = 512
    dropout: Fraction = 0.7
    attention_dropout: Fraction = 0.5
    smoothing_snippets: PositiveInt = 1
    standardise: bool = False

    @field_validator("smoothing_snippets")
    @classmethod
    def _odd(cls, snippets: int) -> int:
        if snippets % 2 == 0:
            raise ValueError("must be odd")
        return snippets


class SmilAugmentConfig(Strict):
    sampled_snippets: PositiveInt = 500
    paired_share: Share = 0.6  # of the batch


class SmilLossConfig(Strict):
    top_k_divisor: PositiveFloat = 7
    lambda_sparsity: NonNegativeFloat = 0.8
    lambda_mutual: NonNegativeFloat = 1.0
    lambda_guide: NonNegativeFloat = 0.8
    lambda_coactivity: NonNegativeFloat = 1.0


class WeakDecodeConfig(Strict):
    class_threshold: Share = 0.2
    video_score_weight: NonNegativeFloat = 0.2
    sigma: PositiveFloat = 0.3


class SmilDecodeConfig(WeakDecodeConfig):
    relative_attention: bool = False


class SmilConfig(Strict):
    method: Literal["smil"] = "smil"
    model: SmilModelConfig = SmilModelConfig()
    augment: SmilAugmentConfig = SmilAugmentConfig()
    loss: SmilLossConfig = SmilLossConfig()
    decode: SmilDecodeConfig = SmilDecodeConfig()


class PmilModelConfig(Strict):
    features: Literal["contrast", "concatenate", "inner"] = "contrast"
    width: Annotated[int, Field(ge=2)] | None = None  # None: each stream's own
    dropout: Fraction = 0.5
    standardise: bool = False


class PmilAugmentConfig(Strict):
    background_proposals: bool = True
    max_proposals: PositiveInt = 1000


class PmilLossConfig(Strict):
    top_k_divisor: PositiveFloat = 8
    lambda_base: NonNegativeFloat = 2.0
    lambda_comp: NonNegativeFloat = 20.0
    lambda_irc: NonNegativeFloat = 2.0
    instance_threshold: Fraction = 0.8  # of the video's highest attention
    ramp_share: Share = 0.15  # of the epochs


class PmilDecodeConfig(WeakDecodeConfig):
    scorer: Literal["pmil", "smil", "truth"] = "pmil"
    fuse: bool = True


class PmilConfig(Strict):
    method: Literal["pmil"] = "pmil"
    model: PmilModelConfig = PmilModelConfig()
    augment: PmilAugmentConfig = PmilAugmentConfig()
    loss: PmilLossConfig = PmilLossConfig()
    decode: PmilDecodeConfig = PmilDecodeConfig()


class TwoStageConfig(PmilConfig):
    smil: SmilConfig | None = None  # None: proposals come from outside


class PseudoLabelConfig(Strict):
    own_classes: bool = True
    keep_ratio: Ratio = 0.5  # of the video's best score for the class
    merge: bool = True
    weighted: bool = False
    edge_tolerance: PositiveFloat | None = 0.2  # of a segment's length; None trusts every edge
    doubt_ratio: Ratio | None = None  # detections between this and `keep_ratio` are not background
    refreshes: Annotated[int, Field(ge=0, le=9)] = 0

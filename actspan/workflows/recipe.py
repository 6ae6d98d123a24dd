"""The settings of a run. Top-level sections are its last stage's; earlier stages have their own."""

from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import BaseModel, Field, field_validator, model_validator

from actspan.datasets.splits import DataConfig
from actspan.distributed.config import MilTrainConfig, TrainConfig
from actspan.documents import validated
from actspan.errors import ActspanError, listing, without_credentials
from actspan.evaluation.protocols import ProtocolName, parse_tious
from actspan.models.supervised.config import SupervisedConfig
from actspan.models.weak.config import PmilConfig, PseudoLabelConfig, SmilConfig
from actspan.schema import Strict, flattened
from actspan.storage import Location
from actspan.temporal.timeline import Timing

NULLS = ("null", "none", "~", "")

Keys = dict[str, Any]  # flat: {"train.lr": 0.001}
Part = TypeVar("Part", bound=BaseModel)


class EvaluateConfig(Strict):
    protocol: ProtocolName = "standard"
    tiou: str = "0.3:0.7"
    class_scores: str | None = None
    choose_decoding: bool = False

    @field_validator("tiou")
    @classmethod
    def _parses(cls, tiou: str) -> str:
        parse_tious(tiou)
        return tiou


class ReleasedConfig(Strict):
    """What a released checkpoint does not record about its own training data."""

    classes: list[str] | None = None
    stride_frames: float | None = None
    window_frames: float | None = None
    fps: float | None = None

    @property
    def timing(self) -> Timing:
        return validated(Timing, self.model_dump(exclude={"classes"}), "The recipe's `released` section")


class _Run(Strict):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    data: DataConfig = DataConfig()
    evaluate: EvaluateConfig = EvaluateConfig()
    released: ReleasedConfig = ReleasedConfig()

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        """A recipe is stored with its run, and in MLflow."""
        for key, value in self.flat().items():
            if without_credentials(str(value)) != str(value):
                raise ValueError(f"{key} holds credentials. Give them through the environment")
        return self

    def flat(self) -> Keys:
        return flattened(self.model_dump(mode="json"))

    def changed(self, keys: Keys) -> Self:
        return from_keys(type(self), self.flat() | keys, "The recipe")

    def to_yaml(self) -> bytes:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True).encode()


class SmilStage(SmilConfig):
    train: MilTrainConfig = MilTrainConfig()


class PmilStage(PmilConfig):
    train: MilTrainConfig = MilTrainConfig()


class _OnProposals(_Run):
    smil: SmilStage = SmilStage()
    proposals: list[str] = Field([])  # files from an outside first stage, in place of `smil`
    start_from: str | None = None  # a finished model, in place of the stages that it holds


class SupervisedRecipe(SupervisedConfig, _Run):
    train: TrainConfig = TrainConfig()


class SmilRecipe(SmilStage, _Run):
    pass


class PmilRecipe(PmilStage, _OnProposals):
    pass


class PetalWeakRecipe(SupervisedConfig, _OnProposals):
    method: Literal["petal-weak"]  # type: ignore[assignment]
    train: TrainConfig = TrainConfig()
    pmil: PmilStage = PmilStage()
    labels: PseudoLabelConfig = PseudoLabelConfig()


Recipe = SupervisedRecipe | SmilRecipe | PmilRecipe | PetalWeakRecipe
RECIPES: dict[str, type[Recipe]] = {
    "actionformer": SupervisedRecipe,
    "petal": SupervisedRecipe,
    "smil": SmilRecipe,
    "pmil": PmilRecipe,
    "petal-weak": PetalWeakRecipe,
}


def schema_of(keys: Keys, source: Location) -> type[Recipe]:
    if str(keys.get("method")) not in RECIPES:
        raise ActspanError(f"{source} needs a `base`, or a `method` among {listing(RECIPES)}.")
    return RECIPES[keys["method"]]


def build_recipe(keys: Keys, source: Location = "The recipe") -> Recipe:
    return from_keys(schema_of(keys, source), keys, source)


def from_keys(schema: type[Part], keys: Keys, source: Location) -> Part:
    nulled = {
        key: None if isinstance(value, str) and value.lower() in NULLS else value
        for key, value in keys.items()
    }
    return validated(schema, nested(nulled), source)


def nested(keys: Keys) -> dict[str, Any]:
    """{"a.b": 1} as {"a": {"b": 1}}."""
    whole: dict[str, Any] = {}
    for key, value in keys.items():
        *sections, name = key.split(".")
        level = whole
        for section in sections:
            level = level.setdefault(section, {})
        level[name] = value
    return whole


def part_of(whole: BaseModel, schema: type[Part], **changes: object) -> Part:
    """The sections of `whole` that `schema` has."""
    return schema(**whole.model_dump(include=set(schema.model_fields)) | changes)


def known_keys(schema: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        is_section = isinstance(field.default, BaseModel)
        keys += known_keys(type(field.default), f"{prefix}{name}.") if is_section else [prefix + name]
    return keys

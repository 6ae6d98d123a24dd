"""Recipes: YAML files or built-in names, with `KEY=VALUE` overrides."""

import difflib
from collections.abc import Mapping
from importlib import resources
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, Field, field_validator

from actspan import storage
from actspan.datasets.splits import DataConfig
from actspan.distributed.config import TrainConfig
from actspan.documents import validated
from actspan.errors import ActspanError, listing
from actspan.evaluation.protocols import ProtocolName, parse_tious
from actspan.models.config import MethodConfig
from actspan.schema import Strict, flattened
from actspan.storage import Location
from actspan.temporal.timeline import Timing

MAX_RECIPE_BYTES = 1 << 20
MAX_BASES = 16
NULLS = ("null", "none", "~", "")

Keys = dict[str, Any]  # flat: {"train.lr": 0.001}


class EvaluateConfig(Strict):
    protocol: ProtocolName = "standard"
    tiou: str = "0.3:0.7"
    class_scores: str | None = None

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


class Recipe(MethodConfig):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    evaluate: EvaluateConfig = EvaluateConfig()
    released: ReleasedConfig = ReleasedConfig()

    @property
    def architecture(self) -> MethodConfig:
        return MethodConfig(**self.model_dump(include=set(MethodConfig.model_fields)))

    def flat(self) -> Keys:
        return flattened(self.model_dump(mode="json"))

    def to_yaml(self) -> bytes:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True).encode()


class _TextLoader(yaml.BaseLoader):
    """Leaves values as text for the schema to read: YAML's own rules make `1e-3` a string and `no` false."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # A few nested aliases expand to gigabytes.
            raise yaml.YAMLError("aliases are not supported, so inherit with `base`")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            names = [key.value for key, _ in node.value]
            raise yaml.YAMLError(f"{max(names, key=names.count)!r} is set twice")
        return mapping


def built_in_names() -> list[str]:
    files = resources.files("actspan").joinpath("recipes").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files)


def requested_keys(recipe: Location, overrides: Mapping[str, object] | None = None) -> Keys:
    """The keys that a recipe and its overrides set. The others are sized from the data, or have defaults."""
    keys: Keys = {}
    source: str | None = str(recipe)
    for _ in range(MAX_BASES):
        if source is None:
            break
        own = _read_keys(source)
        base = own.pop("base", None)
        keys = _checked(own, source) | keys
        is_beside = base and base not in built_in_names() and "://" not in base and not base.startswith("/")
        source = source.rpartition("/")[0] + "/" + base if is_beside and "/" in source else base
    else:
        raise ActspanError(f"The `base` of recipe {recipe} leads in a circle.")
    keys |= _checked(flattened(dict(overrides or {})), "The overrides")
    settled = build_recipe(keys, recipe).flat()
    return {key: settled[key] for key in keys}


def build_recipe(keys: Keys, source: Location = "The recipe") -> Recipe:
    nested: dict[str, Any] = {}
    for key, value in keys.items():
        *sections, name = key.split(".")
        level = nested
        for section in sections:
            level = level.setdefault(section, {})
        level[name] = None if isinstance(value, str) and value.lower() in NULLS else value
    return validated(Recipe, nested, source)


def known_keys(schema: type[BaseModel] = Recipe, prefix: str = "") -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        is_section = isinstance(field.default, BaseModel)
        keys += known_keys(type(field.default), f"{prefix}{name}.") if is_section else [prefix + name]
    return keys


def _read_keys(source: str) -> Keys:
    if source in built_in_names():
        content = resources.files("actspan").joinpath("recipes", f"{source}.yaml").read_bytes()
    elif storage.exists(source):
        content = storage.read(source, MAX_RECIPE_BYTES)
    else:
        raise ActspanError(f"Recipe {source!r} is neither a file nor one of {listing(built_in_names(), 20)}.")
    try:
        nested = yaml.load(content, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ActspanError(f"{source} is not a valid recipe: {' '.join(str(error).split())}.") from error
    if not isinstance(nested, dict) or not isinstance(nested.get("base", ""), str):
        raise ActspanError(f"{source} is not a recipe. One starts with a line such as `base: petal`.")
    return flattened(nested)


def _checked(keys: Keys, source: str) -> Keys:
    known = known_keys()
    for key in keys:
        if key not in known:
            same_name = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
            nearest = same_name or difflib.get_close_matches(key, known, n=1, cutoff=0)
            raise ActspanError(f"{source}: unknown key {key!r}. Did you mean {nearest[0]!r}?")
    return keys

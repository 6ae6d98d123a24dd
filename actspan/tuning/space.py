"""The values that a search may give to recipe keys."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Self

from pydantic import model_validator

from actspan.documents import validated
from actspan.errors import ActspanError
from actspan.schema import Strict
from actspan.storage import Location
from actspan.workflows.recipe import Keys, build_recipe, known_keys, schema_of
from actspan.workflows.recipe_files import place_key, read_yaml

MAX_TRIALS = 10_000
# Trials must be scored alike, on the same videos, by the same kind of model.
FIXED = ("method", "data.", "evaluate.", "released.", "proposals", "start_from", "decode.scorer")


class Range(Strict):
    low: float
    high: float
    log: bool = False
    whole: bool = False  # set from the key's type

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high and, for log, above 0")
        return self


class Space(Strict):
    """Either each key's range or choices, or else the points themselves."""

    axes: dict[str, Range | list[Any]]
    points: list[Keys] | None = None

    @property
    def size(self) -> float:
        if self.points is not None:
            return len(self.points)
        return math.prod(
            len(values) if (values := _values(axis)) is not None else math.inf for axis in self.axes.values()
        )

    @property
    def is_listed(self) -> bool:
        return all(isinstance(axis, list) for axis in self.axes.values())

    def every_point(self) -> list[Keys]:
        combinations = itertools.product(*(_values(axis) or () for axis in self.axes.values()))
        return self.points or [dict(zip(self.axes, values, strict=True)) for values in combinations]

    def extremes(self, key: str) -> list[Any]:
        axis = self.axes[key]
        return [axis.low, axis.high] if isinstance(axis, Range) else axis

    def holds(self, keys: Keys) -> bool:
        return all(
            keys[key] is not None and axis.low <= keys[key] <= axis.high
            if isinstance(axis, Range)
            else keys[key] in axis
            for key, axis in self.axes.items()
        )


def read_space(space: Location | None, requested: Keys) -> Space:
    """A file, a built-in name, or by default the method's own. Every listed value and bound is checked."""
    source = str(space or requested["method"])
    given, reader = read_yaml(source, "space"), _Reader(requested, source)
    if isinstance(given, dict) and given:
        return Space(axes=dict(reader.axis(key, axis) for key, axis in _by_key(given).items()))
    if not (isinstance(given, list) and given and all(isinstance(point, dict) and point for point in given)):
        raise ActspanError(f"{source} is not a space. One has lines such as `train.lr: [1e-4, 1e-3]`.")
    points = [reader.settled(_by_key(point)) for point in given]
    if any(point.keys() != points[0].keys() for point in points):
        raise ActspanError(f"{source}: every point must set the same keys.")
    return Space(
        axes={key: list(dict.fromkeys(point[key] for point in points)) for key in points[0]}, points=points
    )


@dataclass(frozen=True)
class _Reader:
    requested: Keys
    source: str

    def axis(self, key: str, given: Any) -> tuple[str, Range | list[Any]]:
        key = self._placed(key)
        if not isinstance(given, dict):
            choices = given if isinstance(given, list) else [given]
            if not choices:
                raise ActspanError(f"{self.source}: {key} has no values.")
            return key, list(dict.fromkeys(self.settled({key: choice})[key] for choice in choices))
        bounds = validated(Range, given, f"{self.source}, {key}")
        low, _ = (self.settled({key: given[end]})[key] for end in ("low", "high"))
        return key, bounds.model_copy(update={"whole": isinstance(low, int)})

    def settled(self, point: Keys) -> Keys:
        """With each key in its stage, and each value of the key's type."""
        placed = {self._placed(key): value for key, value in point.items()}
        recipe = build_recipe(self.requested | placed, self.source).flat()
        return {key: recipe[key] for key in placed}

    def _placed(self, key: str) -> str:
        key = place_key(key, known_keys(schema_of(self.requested, self.source)), self.source)
        if key.removeprefix("pmil.").startswith(FIXED):
            raise ActspanError(f"{self.source}: {key} cannot be searched, since trials must be scored alike.")
        return key


def _by_key(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Sections may be nested, as in a recipe. A range is not a section."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        is_section = isinstance(value, dict) and not value.keys() & {"low", "high"}
        flat |= _by_key(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat


def _values(axis: Range | list[Any]) -> list[Any] | range | None:
    if isinstance(axis, list):
        return axis
    return range(int(axis.low), int(axis.high) + 1) if axis.whole else None

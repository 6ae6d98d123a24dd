"""Reads recipes: YAML files or built-in names, with `KEY=VALUE` overrides."""

import difflib
import os
from collections.abc import Mapping
from importlib import resources
from typing import Any

import yaml

from actspan import storage
from actspan.errors import ActspanError, listing
from actspan.schema import flattened
from actspan.storage import Location
from actspan.workflows.recipe import Keys, build_recipe, known_keys, schema_of

MAX_RECIPE_BYTES = 1 << 20
MAX_BASES = 8
# A key that the last stage lacks goes to the nearest earlier stage that has it.
STAGE_PREFIXES = ("", "pmil.", "smil.")
STAGE_SECTIONS = ("model.", "augment.", "loss.", "decode.", "train.")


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


def built_in_names(kind: str = "recipe") -> list[str]:
    files = resources.files("actspan").joinpath(f"{kind}s").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files)


def requested_keys(recipe: Location, overrides: Mapping[str, object] | None = None) -> Keys:
    """The keys that a recipe and its overrides set. The others are sized from the data, or have defaults."""
    layers = [*_layers(str(recipe), MAX_BASES), ("The overrides", flattened(dict(overrides or {})))]
    known = known_keys(schema_of({key: value for _, own in layers for key, value in own.items()}, recipe))
    keys = {
        place_key(key, known, source): os.fspath(value) if isinstance(value, os.PathLike) else value
        for source, own in layers
        for key, value in own.items()
    }
    settled = build_recipe(keys, recipe).flat()
    return {key: settled[key] for key in keys}


def place_key(key: str, known: list[str], source: str) -> str:
    for prefix in STAGE_PREFIXES:
        if prefix + key in known:
            return prefix + key
    same_name = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = same_name or difflib.get_close_matches(key, known, n=1, cutoff=0)
    raise ActspanError(f"{source}: unknown key {key!r}. Did you mean {min(nearest, key=len)!r}?")


def read_yaml(source: str, kind: str) -> Any:
    """A built-in `kind` of that name, or else a file."""
    if source in (names := built_in_names(kind)):
        content = resources.files("actspan").joinpath(f"{kind}s", f"{source}.yaml").read_bytes()
    elif storage.exists(source):
        content = storage.read(source, MAX_RECIPE_BYTES)
    else:
        raise ActspanError(f"{kind.title()} {source!r} is neither a file nor one of {listing(names, 20)}.")
    try:
        return yaml.load(content, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ActspanError(f"{source} is not valid YAML: {' '.join(str(error).split())}.") from error


def _layers(source: str, depth: int) -> list[tuple[str, Keys]]:
    """Each file's keys, bases first. A stage's `base` lends it that recipe's own stage sections."""
    if not depth:
        raise ActspanError(f"The `base` of recipe {source} leads in a circle.")
    own, layers = _read_keys(source), []
    for prefix in STAGE_PREFIXES:
        if (base := own.pop(f"{prefix}base", None)) is not None:
            base = str(base)
            if base not in built_in_names() and "://" not in base and not base.startswith("/"):
                base = source[: source.rfind("/") + 1] + base
            for name, keys in _layers(base, depth - 1):
                lent = {
                    key: value for key, value in keys.items() if not prefix or key.startswith(STAGE_SECTIONS)
                }
                layers.append((name, {prefix + key: value for key, value in lent.items()}))
    return [*layers, (source, own)]


def _read_keys(source: str) -> Keys:
    nested = read_yaml(source, "recipe")
    if not isinstance(nested, dict):
        raise ActspanError(f"{source} is not a recipe. One starts with a line such as `base: petal`.")
    return flattened(nested)

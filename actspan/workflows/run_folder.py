"""A run's folder: what it was started with, and what came of it."""

from typing import Any

from actspan import storage
from actspan.datasets.dataset import Dataset
from actspan.documents import read_document, write_document
from actspan.errors import ActspanError, listing
from actspan.schema import Versioned
from actspan.workflows.recipe import Keys, Recipe, build_recipe

RECORD, RECIPE, METRICS, RECEIPT, MODEL = "run.json", "recipe.yaml", "metrics.json", "tracking.json", "model"
# These change how the work is divided or saved, and not its result.
FREE_KEYS = ("train.zero_stage", "train.accumulation", "train.checkpoint_every")


class RunRecord(Versioned):
    data_fingerprint: str
    requested: Keys
    resolved: Keys


class RunMetrics(Versioned):
    """`metrics.json`. Scores are as `actspan evaluate --json` prints them."""

    steps: int
    chosen_step: int
    validation: dict[str, Any] | None
    test: dict[str, Any] | None


def resumed_recipe(out: str, requested: Keys, dataset: Dataset) -> Recipe | None:
    """The recipe of the run in `out`, or None if there is none yet. Other settings or data are refused."""
    if not storage.exists(storage.join(out, RECORD)):
        if foreign := [name for name in storage.sizes(out, depth=2) if not name.startswith(".")]:
            raise ActspanError(
                f"{out} already holds {listing(foreign, 3)}. Give --out a new or empty folder."
            )
        return None
    record = read_document(RunRecord, storage.join(out, RECORD))
    stored, unset = build_recipe(record.resolved).flat(), build_recipe({"method": requested["method"]}).flat()
    differences = []
    if record.data_fingerprint != dataset.manifest.fingerprint:
        differences.append(
            f"its data had fingerprint {record.data_fingerprint:.12}, not {dataset.manifest.fingerprint:.12}"
        )
    for key in sorted((record.requested.keys() | requested.keys()) - set(FREE_KEYS)):
        wanted = requested.get(key, unset[key])
        if wanted not in (stored[key], record.requested.get(key, stored[key])):
            differences.append(f"{key} was {stored[key]}, and is now {requested.get(key, 'unset')}")
    if differences:
        raise ActspanError(
            f"{out} holds another run: {'; '.join(differences)}. Choose another --out, or delete it."
        )
    return build_recipe(stored | {key: requested.get(key, unset[key]) for key in FREE_KEYS})


def start_run(out: str, requested: Keys, recipe: Recipe, dataset: Dataset) -> None:
    record = RunRecord(
        data_fingerprint=dataset.manifest.fingerprint, requested=requested, resolved=recipe.flat()
    )
    write_document(storage.join(out, RECORD), record)
    storage.write(storage.join(out, RECIPE), recipe.to_yaml())

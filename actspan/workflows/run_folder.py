"""A run's folder: what it was started with, and what came of it."""

from typing import Any

from actspan import storage
from actspan.documents import read_document, write_document
from actspan.errors import ActspanError
from actspan.schema import Versioned
from actspan.workflows.job import Job
from actspan.workflows.recipe import Keys, Recipe, build_recipe

RECORD, RECIPE, METRICS, RECEIPT, MODEL = "run.json", "recipe.yaml", "metrics.json", "tracking.json", "model"
REPORT = "report.html"
# These change how the work is divided or saved, and not its result.
FREE_KEYS = ("train.zero_stage", "train.accumulation", "train.checkpoint_every", "train.cuda_graphs")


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

    def headlines(self) -> dict[str, float]:
        """Under names that MLflow accepts, so none holds a class's."""
        values = {}
        for prefix, scores in (("chosen_validation", self.validation), ("test", self.test)):
            if scores:
                values[f"{prefix}_mAP"] = scores["average"]
                values |= {f"{prefix}_mAP_at_{tiou}": value for tiou, value in scores["mAP"].items()}
        return values


def resumed_recipe(out: str, requested: Keys, fingerprint: str) -> Recipe | None:
    """The recipe of the run in `out`, or None if there is none yet. Other settings or data are refused."""
    if not storage.exists(storage.join(out, RECORD)):
        storage.require_unused(out)
        return None
    record = read_document(RunRecord, storage.join(out, RECORD))
    recipe = build_recipe(record.resolved)
    stored, asked = recipe.flat(), build_recipe(requested).flat()
    keys = record.requested.keys() | requested.keys() if asked["method"] == recipe.method else {"method"}
    differences = [
        f"{key} was {stored[key]}, and is now {requested.get(key, 'unset')}"
        for key in sorted(keys)
        if not key.endswith(FREE_KEYS)
        and key in record.resolved  # A run goes on without the keys that came after it.
        and asked[key] not in (stored[key], record.requested.get(key, stored[key]))
    ]
    if record.data_fingerprint != fingerprint:
        differences.append(f"its data had fingerprint {record.data_fingerprint:.12}, not {fingerprint:.12}")
    if differences:
        raise ActspanError(
            f"{out} holds another run: {'; '.join(differences)}. Choose another --out, or delete it."
        )
    return recipe.changed({key: value for key, value in asked.items() if key.endswith(FREE_KEYS)})


def start_run(job: Job) -> None:
    # Another job may have come since this one looked.
    resumed_recipe(job.out, job.requested, job.fingerprint)
    record = RunRecord(data_fingerprint=job.fingerprint, requested=job.requested, resolved=job.resolved)
    write_document(storage.join(job.out, RECORD), record)
    storage.write(storage.join(job.out, RECIPE), job.recipe.to_yaml())

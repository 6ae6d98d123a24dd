"""`actspan train`: checks everything, sizes the recipe, and hands the job to the ranks."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from actspan import storage
from actspan.console import note
from actspan.datasets.dataset import Dataset
from actspan.datasets.splits import HOLDOUT, Splits, split
from actspan.distributed.launch import launch, under_launcher
from actspan.documents import read_document
from actspan.errors import ActspanError
from actspan.evaluation.class_scores import read_class_scores
from actspan.storage import Location
from actspan.tracking import default_uri
from actspan.tracking.receipt import Receipt, read_receipt
from actspan.workflows import run_folder
from actspan.workflows.job import Job
from actspan.workflows.recipe import Keys, Recipe, build_recipe, requested_keys
from actspan.workflows.run_folder import RunMetrics
from actspan.workflows.sizing import sized_keys


@dataclass(frozen=True)
class TrainedRun:
    model: str  # its folder
    metrics: RunMetrics
    tracking: Receipt

    def __str__(self) -> str:
        scores = {"Validation": self.metrics.validation, "Test": self.metrics.test}
        lines = [f"{name}: {own['summary']}" for name, own in scores.items() if own]
        lines.append(f"Model: {self.model} (step {self.metrics.chosen_step} of {self.metrics.steps})")
        if self.tracking.complete:
            lines.append(f"MLflow: run {self.tracking.run_id} in {self.tracking.uri}")
        return "\n".join(lines)


def train(
    recipe: Location,
    data: Location,
    out: Location,
    *,
    nproc: int = 1,
    overrides: Mapping[str, object] | None = None,
    tracking_uri: str | None = None,
) -> TrainedRun:
    """Trains on `nproc` new processes, or as one rank if a launcher started this one. Resumes if it can.

    `overrides` are recipe keys, such as `{"train.lr": 3e-4}`.
    """
    if nproc < 1 or (nproc > 1 and under_launcher()):
        raise ActspanError("--nproc must be at least 1, and is not for use under a launcher.")
    requested = requested_keys(recipe, overrides)
    dataset = Dataset(data)
    dataset.require_shards()
    earlier = run_folder.resumed_recipe(str(out), requested, dataset)
    resolved = _resolve(earlier or build_recipe(requested), requested, dataset, is_new=earlier is None)
    job = Job(
        data=str(data),
        out=str(out),
        requested=requested,
        recipe=resolved,
        tracking_uri=tracking_uri or default_uri(),
    )

    receipt_location = storage.join(out, run_folder.RECEIPT)
    if under_launcher():
        from actspan.workflows.rank import run_job

        run_job(job)
    elif read_receipt(receipt_location, job.tracking_uri).complete and storage.exists(
        storage.join(out, run_folder.METRICS)
    ):
        note(f"{out} has already finished.")
    else:
        launch("actspan.workflows.rank", job.model_dump_json(), nproc)
    metrics = read_document(RunMetrics, storage.join(out, run_folder.METRICS))
    return TrainedRun(
        storage.join(out, run_folder.MODEL), metrics, read_receipt(receipt_location, job.tracking_uri)
    )


def _resolve(recipe: Recipe, requested: Keys, dataset: Dataset, is_new: bool) -> Recipe:
    if recipe.method == "petal" and dataset.manifest.features.subject_stream is None:
        raise ActspanError(
            f"PETAL needs subjects, and {dataset.location} has none. Pack spatial maps with --boxes, "
            "or train `actionformer`."
        )
    splits = split(dataset, recipe.data)
    sized = sized_keys(recipe, requested, dataset, splits.train) if is_new else {}
    subsets = {f"data.{role}": name for role, name in splits.names}
    recipe = build_recipe(recipe.flat() | sized | subsets)
    if recipe.train.batch_size > len(splits.train):
        raise ActspanError(
            f"train.batch_size is {recipe.train.batch_size}, but only {len(splits.train)} videos train."
        )
    if recipe.evaluate.class_scores:
        videos = dataset.ids([*splits.validation, *splits.test])
        read_class_scores(recipe.evaluate.class_scores, videos, dataset.manifest.classes)
    if os.environ.get("RANK", "0") == "0":
        _announce(splits, sized)
    return recipe


def _announce(splits: Splits, sized: Keys) -> None:
    names = splits.names
    validation = "held out from those" if names.validation == HOLDOUT else repr(names.validation)
    counts = [f"{len(splits.train)} to train on ({names.train!r})"]
    counts += [f"{len(splits.validation)} to validate on ({validation})"] * bool(len(splits.validation))
    counts += [f"{len(splits.test)} to test on ({names.test!r})"] * bool(len(splits.test))
    note("\n".join([*splits.notes, f"Videos: {', '.join(counts)}."]))
    if sized:
        note("Sized from the data: " + " ".join(f"{key}={value}" for key, value in sized.items()))

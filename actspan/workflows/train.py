"""`actspan train`: checks everything, sizes the recipe, and hands the job to the ranks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from actspan import storage
from actspan.console import note
from actspan.datasets.dataset import Dataset
from actspan.datasets.splits import HOLDOUT, Splits, split
from actspan.distributed.launch import launch
from actspan.distributed.launchers import is_first_rank, under_launcher
from actspan.documents import read_document
from actspan.errors import ActspanError
from actspan.storage import Location
from actspan.tracking import default_uri
from actspan.tracking.receipt import Receipt, read_receipt
from actspan.workflows import run_folder
from actspan.workflows.inputs import check_inputs
from actspan.workflows.job import Job, supervision_of
from actspan.workflows.recipe import Keys, build_recipe
from actspan.workflows.recipe_files import requested_keys
from actspan.workflows.run_folder import RunMetrics
from actspan.workflows.sizing import sized_keys


@dataclass(frozen=True)
class TrainedRun:
    model: str  # its folder
    metrics: RunMetrics
    tracking: Receipt
    report: str | None  # the page of its errors, if any videos with segments were scored
    registered: str | None = None  # its URI in the registry

    def __str__(self) -> str:
        scores = {"Validation": self.metrics.validation, "Test": self.metrics.test}
        lines = [f"{name}: {own['summary']}" for name, own in scores.items() if own]
        lines.append(f"Model: {self.model} (step {self.metrics.chosen_step} of {self.metrics.steps})")
        if self.tracking.complete:
            lines.append(f"MLflow: run {self.tracking.run_id} in {self.tracking.uri}")
        if self.report:
            lines.append(f"Report: {self.report}")
        if self.registered:
            lines.append(f"Registered: {self.registered}")
        return "\n".join(lines)


def train(
    recipe: Location,
    data: Location,
    out: Location,
    *,
    nproc: int = 1,
    overrides: Mapping[str, object] | None = None,
    proposals: Sequence[Location] = (),
    register: str | None = None,
    tracking_uri: str | None = None,
) -> TrainedRun:
    """Trains on `nproc` new processes, or as one rank if a launcher started this one. Resumes if it can.

    `overrides` are recipe keys, such as `{"train.lr": 3e-4}`.
    `proposals` are files from an outside first stage, for P-MIL.
    `register` is a name in MLflow's registry.
    """
    if nproc < 1 or (nproc > 1 and under_launcher()):
        raise ActspanError("--nproc must be at least 1, and is not for use under a launcher.")
    outside = {"proposals": list(map(str, proposals))} if proposals else {}
    requested = requested_keys(recipe, {**(overrides or {}), **outside})
    if register is not None and (
        requested.get("proposals") or not re.fullmatch(r"\w[\w .-]{0,199}", register)
    ):
        raise ActspanError(
            "--register takes a name of letters, digits, spaces and '_.-', for a model that needs no "
            "--proposals."
        )
    uri = tracking_uri or default_uri()
    model, report, metrics_file, receipt_file = (
        storage.join(out, name)
        for name in (run_folder.MODEL, run_folder.REPORT, run_folder.METRICS, run_folder.RECEIPT)
    )

    @cache
    def plan() -> Job:
        return plan_job(requested, Dataset(data), str(out), uri)

    if under_launcher():
        from actspan.workflows.rank import run_job

        run_job(plan)
    else:
        job = plan()
        if read_receipt(receipt_file, uri).complete and storage.exists(metrics_file):
            note(f"{out} has already finished.")
        else:
            launch("actspan.workflows.rank", job.model_dump_json(), nproc)
    metrics, receipt = read_document(RunMetrics, metrics_file), read_receipt(receipt_file, uri)
    registered = None
    if register is not None and is_first_rank():
        from actspan.workflows.register import register as add_to_registry

        registered = f"models:/{register}/{add_to_registry(plan(), register, receipt)}"
    return TrainedRun(model, metrics, receipt, report if storage.exists(report) else None, registered)


def plan_job(
    requested: Keys, dataset: Dataset, out: str, tracking_uri: str | None, quiet: bool = False
) -> Job:
    """Checks everything and settles every key. It writes nothing."""
    dataset.require_shards()
    asked = build_recipe(requested)
    splits = split(dataset, asked.data, supervision_of(asked))
    fingerprint = check_inputs(asked, dataset, splits)
    earlier = run_folder.resumed_recipe(out, requested, fingerprint)
    sized = {} if earlier else sized_keys(asked, requested, dataset, splits.train)
    resolved = (
        (earlier or asked).changed(sized | {f"data.{key}": value for key, value in splits.names}).flat()
    )
    for key, size in resolved.items():
        if key.endswith("train.batch_size") and key in requested and size > len(splits.train):
            raise ActspanError(f"{key} is {size}, but only {len(splits.train)} videos train.")
    if not quiet:
        _announce(splits, sized)
    return Job(
        data=dataset.location,
        out=out,
        requested=requested,
        resolved=resolved,
        fingerprint=fingerprint,
        tracking_uri=tracking_uri,
    )


def _announce(splits: Splits, sized: Keys) -> None:
    names = splits.names
    validation = "held out from those" if names.validation == HOLDOUT else repr(names.validation)
    counts = [f"{len(splits.train)} to train on ({names.train!r})"]
    counts += [f"{len(splits.validation)} to validate on ({validation})"] * bool(len(splits.validation))
    counts += [f"{len(splits.test)} to test on ({names.test!r})"] * bool(len(splits.test))
    note("\n".join([*splits.notes, f"Videos: {', '.join(counts)}."]))
    if sized:
        note("Sized from the data: " + " ".join(f"{key}={value}" for key, value in sized.items()))

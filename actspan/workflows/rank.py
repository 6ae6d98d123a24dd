"""One rank's part in a training run: fit, score, save, track."""

from contextlib import nullcontext
from importlib.metadata import version
from typing import Any

import numpy as np
from torch import nn

from actspan import storage
from actspan.console import note
from actspan.datasets.dataset import Dataset
from actspan.datasets.splits import split
from actspan.distributed.history import read_history
from actspan.distributed.inference import Predictor
from actspan.distributed.launch import run_rank
from actspan.distributed.loop import Stage, fit
from actspan.distributed.ranks import Ranks, join_ranks
from actspan.documents import read_document, write_document
from actspan.evaluation.class_scores import read_class_scores
from actspan.evaluation.detections import Detections
from actspan.evaluation.scores import ANY_ACTION, Scores, score
from actspan.models.card import DEFAULT_THRESHOLD, ModelCard
from actspan.tracking.runs import Tracker
from actspan.workflows import model_store, run_folder
from actspan.workflows.job import Job
from actspan.workflows.run_folder import RunMetrics


def run_job(job: Job) -> None:
    ranks = join_ranks()
    dataset = Dataset(job.data)
    is_finished = storage.exists(storage.join(job.out, run_folder.METRICS))
    ranks.barrier()  # Every rank has looked at the folder before one writes to it.
    if ranks.leads:
        run_folder.start_run(job.out, job.requested, job.recipe, dataset)
    with _tracker(job, dataset) if ranks.leads else nullcontext() as tracker:
        if not is_finished:
            _train(job, dataset, ranks, tracker)
        if tracker:
            _track_results(job, tracker, with_history=is_finished)
    ranks.barrier()


def _train(job: Job, dataset: Dataset, ranks: Ranks, tracker: Tracker | None) -> None:
    recipe, manifest = job.recipe, dataset.manifest
    splits = split(dataset, recipe.data)
    card = ModelCard(
        architecture=recipe.architecture,
        classes=[ANY_ACTION] if recipe.model.class_agnostic else manifest.classes,
        features=manifest.features,
        score_threshold=DEFAULT_THRESHOLD,
    )
    method = model_store.method_of(card)

    def can_score(rows: np.ndarray) -> bool:
        return len(dataset.flattened("segments", rows)[0]) > 0

    def scored(network: nn.Module, rows: np.ndarray, title: str | None = None) -> Scores:
        found = Detections(card.classes, Predictor(method, network, ranks).detect_rows(dataset, rows, title))
        if recipe.evaluate.class_scores:
            found = read_class_scores(recipe.evaluate.class_scores, found.videos, manifest.classes).fuse(
                found
            )
        return score(found, dataset.annotations(rows), recipe.evaluate.protocol, recipe.evaluate.tiou)

    validate = (
        (lambda network: scored(network, splits.validation).average) if can_score(splits.validation) else None
    )
    if ranks.leads and not validate:
        note("There are no validation segments, so the last weights are kept.")
    stage = Stage(method, recipe.train, recipe.seed, dataset, splits.train, job.out, validate)
    network, chosen_step = fit(stage, ranks, lambda record: tracker.log_step("", record) if tracker else None)

    validation = scored(network, splits.validation) if validate else None
    if validation:
        card.score_threshold = validation.best_f1_threshold
    if ranks.leads:
        model_store.save_model(storage.join(job.out, run_folder.MODEL), card, network)
    test = scored(network, splits.test, "Testing") if can_score(splits.test) else None
    if ranks.leads:
        for line in test.notes if test else []:
            note(line)
        metrics = RunMetrics(
            steps=recipe.train.total_steps(len(splits.train)),
            chosen_step=chosen_step,
            validation=validation.to_dict() if validation else None,
            test=test.to_dict() if test else None,
        )
        write_document(storage.join(job.out, run_folder.METRICS), metrics)


def _tracker(job: Job, dataset: Dataset) -> Tracker:
    # MLflow's parameters cannot change, but these may on a resume.
    keys: dict[str, Any] = job.recipe.flat()
    tags = {key: str(keys.pop(key)) for key in run_folder.FREE_KEYS}
    tags |= {"data.location": job.data, "run.location": job.out, "actspan.version": version("actspan")}
    params = keys | {"data.fingerprint": dataset.manifest.fingerprint}
    name = job.out.rstrip("/").rpartition("/")[2]
    return Tracker(job.tracking_uri, storage.join(job.out, run_folder.RECEIPT), name, params, tags)


def _track_results(job: Job, tracker: Tracker, with_history: bool) -> None:
    for record in read_history(job.out) if with_history else ():
        tracker.log_step("", record)
    metrics = read_document(RunMetrics, storage.join(job.out, run_folder.METRICS))
    values = {}
    for prefix, scores in (("chosen_validation", metrics.validation), ("test", metrics.test)):
        if scores:
            values[f"{prefix}_mAP"] = scores["average"]
            values |= {f"{prefix}_mAP_at_{tiou}": value for tiou, value in scores["mAP"].items()}
    model_files = [storage.join(run_folder.MODEL, name) for name in (model_store.WEIGHTS, model_store.CARD)]
    names = [run_folder.RECIPE, run_folder.METRICS, *model_files]
    tracker.log_results(values, {name: storage.read(storage.join(job.out, name)) for name in names})


if __name__ == "__main__":
    run_rank(lambda job: run_job(Job.model_validate_json(job)))

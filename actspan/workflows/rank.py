"""One rank's part in a training run: fit, score, save, track."""

from contextlib import nullcontext
from importlib.metadata import version
from typing import Any

from actspan import storage
from actspan.datasets.dataset import Dataset
from actspan.distributed.history import HISTORY, read_history
from actspan.distributed.launch import run_rank
from actspan.distributed.ranks import join_ranks
from actspan.documents import read_document
from actspan.tracking.runs import Tracker
from actspan.workflows import model_store, run_folder
from actspan.workflows.job import Job
from actspan.workflows.run_context import RunContext
from actspan.workflows.run_folder import RunMetrics
from actspan.workflows.stages import train_stages


def run_job(job: Job) -> None:
    ranks = join_ranks()
    dataset = Dataset(job.data)
    is_finished = storage.exists(storage.join(job.out, run_folder.METRICS))
    ranks.barrier()  # Every rank has looked at the folder before one writes to it.
    if ranks.leads:
        run_folder.start_run(job)
    with _tracker(job, dataset) if ranks.leads else nullcontext() as tracker:
        if not is_finished:
            train_stages(RunContext(job, dataset, ranks, tracker))
        if tracker:
            _track_results(job, tracker)
    ranks.barrier()


def _tracker(job: Job, dataset: Dataset) -> Tracker:
    # MLflow's parameters cannot change, but these may on a resume.
    keys: dict[str, Any] = job.recipe.flat()
    tags = {key: str(keys.pop(key)) for key in list(keys) if key.endswith(run_folder.FREE_KEYS)}
    tags |= {"data.location": job.data, "run.location": job.out, "actspan.version": version("actspan")}
    params = keys | {"data.fingerprint": dataset.manifest.fingerprint}
    name = job.out.rstrip("/").rpartition("/")[2]
    return Tracker(job.tracking_uri, storage.join(job.out, run_folder.RECEIPT), name, params, tags)


def _track_results(job: Job, tracker: Tracker) -> None:
    # Stages that finished while MLflow was away have not been through the loop this time.
    for name in storage.sizes(job.out, depth=2):
        stage, _, file = name.rpartition("/")
        for record in read_history(storage.join(job.out, stage)) if file == HISTORY else ():
            tracker.log_step(stage, record)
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

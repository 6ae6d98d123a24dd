"""What MLflow is told of a run. All of it can be read from the run's folder, which is the spool."""

from importlib.metadata import version
from typing import Any

from actspan import storage
from actspan.distributed.history import HISTORY, read_history
from actspan.documents import read_document
from actspan.models.card import CARD, TRAINED_ON, WEIGHTS
from actspan.tracking.runs import Tracker
from actspan.workflows import run_folder
from actspan.workflows.job import Job
from actspan.workflows.run_folder import RunMetrics


def tracker_for(job: Job, uri: str, data_fingerprint: str, parent_run: str | None = None) -> Tracker:
    # MLflow's parameters cannot change, but these may on a resume.
    keys: dict[str, Any] = job.recipe.flat()
    tags = {key: str(keys.pop(key)) for key in list(keys) if key.endswith(run_folder.FREE_KEYS)}
    tags |= {"data.location": job.data, "run.location": job.out, "actspan.version": version("actspan")}
    tags |= {"mlflow.parentRunId": parent_run} if parent_run else {}
    params = keys | {"data.fingerprint": data_fingerprint}
    return Tracker(uri, storage.join(job.out, run_folder.RECEIPT), storage.name_of(job.out), params, tags)


def track_folder(out: str, tracker: Tracker) -> None:
    """Every step that MLflow lacks and, if the run has finished, its scores and files."""
    present = storage.sizes(out, depth=2)
    for name in present:
        stage, _, file = name.rpartition("/")
        for record in read_history(storage.join(out, stage)) if file == HISTORY else ():
            tracker.log_step(stage, record)
    if run_folder.METRICS not in present:
        return
    metrics = read_document(RunMetrics, storage.join(out, run_folder.METRICS))
    model_files = [storage.join(run_folder.MODEL, name) for name in (WEIGHTS, CARD, TRAINED_ON)]
    names = [run_folder.RECIPE, run_folder.METRICS, run_folder.REPORT, *model_files]
    files = {name: storage.read(storage.join(out, name)) for name in names if name in present}
    tracker.log_results(metrics.headlines(), files)

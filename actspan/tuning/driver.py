"""Runs a search's trials on Ray Tune, and keeps the ledger. Tune's own state is scratch: it is a pickle."""

import io
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from actspan import storage
from actspan.console import note
from actspan.datasets.dataset import Dataset
from actspan.distributed.launch import FOLDER_VARIABLE
from actspan.distributed.ray_cluster import drive, ray_joined
from actspan.documents import read_document
from actspan.errors import ActspanError
from actspan.tuning.ledger import LEDGER, Ledger, SearchJob, Trial
from actspan.tuning.planning import shared_job, trial_job
from actspan.tuning.results import described, track_trial
from actspan.tuning.suggesting import next_point
from actspan.tuning.trial import KEPT_ONE_IN, TrialRunner, rung_result, train_shared
from actspan.workflows.job import Job

CPUS_PER_GPU_RANK = 4


class LedgerSearcher(Searcher):
    """Hands out the unfinished trials, and then new ones. Records all that they report."""

    def __init__(
        self, search: SearchJob, ledger: Ledger, dataset: Dataset, on_end: Callable[[Trial], object]
    ) -> None:
        super().__init__(metric="score", mode="max")
        self._search, self._ledger, self._dataset, self._on_end = search, ledger, dataset, on_end
        self._unfinished = [trial for trial in ledger.trials if trial.status == "running"]
        self._running: dict[str, Trial] = {}
        self.common: dict[str, Any] = {}  # what every trial is told

    def suggest(self, trial_id: str) -> Any:
        while trial := self._next_trial():
            try:
                job = trial_job(self._search, self._ledger, trial, self._dataset)
            except ActspanError as error:
                self._end(trial, "failed", str(error))
                continue
            self._running[trial_id] = trial
            self._ledger.save(self._search.out)
            return self.common | {"job": job.model_dump_json(), "rungs_passed": len(trial.rung_scores)}
        return Searcher.FINISHED

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._record(self._running[trial_id], result)
        self._ledger.save(self._search.out)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial, result = self._running.pop(trial_id), result or {}
        if error or "fault" in result:
            self._end(trial, "failed", result.get("fault", "Its Ray worker died."))
        else:
            self._record(trial, result)
            self._end(trial, "stopped" if "rung" in result else "finished")

    def save(self, checkpoint_path: str) -> None:
        """The ledger is this searcher's state."""

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher, though we never restore it."""
        return {}

    def _next_trial(self) -> Trial | None:
        if self._unfinished:
            return self._unfinished.pop(0)
        trials = self._ledger.trials
        if len(trials) >= self._search.trials:
            return None
        if (point := next_point(self._ledger, self._search.trials, self._search.first_point)) is None:
            return None
        trials.append(Trial(number=len(trials), keys=point))
        return trials[-1]

    def _record(self, trial: Trial, result: dict[str, Any]) -> None:
        if "score" in result:
            trial.score, trial.steps = result["score"], result["step"]
        if result.get("rung") == len(trial.rung_scores):
            trial.rung_scores.append(result["score"])

    def _end(self, trial: Trial, status: Any, fault: str | None = None) -> None:
        trial.status, trial.fault = status, fault
        self._ledger.save(self._search.out)
        note(f"Trial {trial.number + 1} of {self._search.trials}: {described(trial)}")
        self._on_end(trial)


def asha_from(ledger: Ledger) -> ASHAScheduler:
    """With the rungs that the ledger's scores had filled."""
    scheduler = ASHAScheduler(
        "rung_time",
        "score",
        "max",
        KEPT_ONE_IN ** len(ledger.rung_shares),
        1,
        KEPT_ONE_IN,
        stop_last_trials=False,
    )
    no_controller: Any = None
    for trial in ledger.trials:
        stand_in: Any = SimpleNamespace(trial_id=f"earlier-{trial.number}")
        scheduler.on_trial_add(no_controller, stand_in)
        for rung, score in enumerate(trial.rung_scores):
            scheduler.on_trial_result(no_controller, stand_in, rung_result(rung, 0, score))
    return scheduler


def run_search(search: SearchJob) -> None:
    ledger, dataset = read_document(Ledger, storage.join(search.out, LEDGER)), Dataset(search.data)
    os.environ.update(TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1", TUNE_DISABLE_STRICT_METRIC_CHECKING="1")
    # Tune prints a banner, however quiet it is told to be.
    with (
        ray_joined(search.address) as variables,
        ThreadPoolExecutor(1) as tracking,
        redirect_stdout(io.StringIO()),
    ):
        needs, at_once = _resources(search)
        if not needs["GPU"]:
            variables["CUDA_VISIBLE_DEVICES"] = ""
        if shared := shared_job(search, ledger, dataset):
            _train_shared(search, shared, needs, variables)
        note(
            f"Running up to {at_once} trial(s) at once, each on {needs['CPU']:g} CPU(s) and "
            f"{needs['GPU']:g} GPU(s)."
        )
        searcher = LedgerSearcher(
            search,
            ledger,
            dataset,
            lambda trial: tracking.submit(track_trial, search, ledger, trial, dataset),
        )
        searcher.common = {"ranks": search.ranks, "variables": variables | _threads(search, needs)}
        tune.Tuner(
            tune.with_resources(TrialRunner, tune.PlacementGroupFactory([needs])),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=asha_from(ledger),
                num_samples=-1,
                max_concurrent_trials=at_once,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=os.path.join(os.environ[FOLDER_VARIABLE], "tune"),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def _resources(search: SearchJob) -> tuple[dict[str, float], int]:
    """What one trial takes, and how many fit. A trial's ranks share a machine."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpu_nodes = [node for node in nodes if node.get("GPU")]
    gpus = search.ranks * bool(gpu_nodes) if search.gpus is None else search.gpus
    cpus = search.cpus or search.ranks
    if gpus and gpu_nodes and not search.cpus:
        fair_share = min(node.get("CPU", 0) * gpus / node["GPU"] for node in gpu_nodes)
        cpus = max(1, int(min(CPUS_PER_GPU_RANK * search.ranks, fair_share)))
    needs = {"CPU": float(cpus), "GPU": float(gpus)}
    at_once = sum(
        min(int(node.get(kind, 0) / need + 1e-6) for kind, need in needs.items() if need) for node in nodes
    )
    if not at_once:
        raise ActspanError(f"No machine has the {cpus:g} CPU(s) and {gpus:g} GPU(s) that a trial needs.")
    return needs, min(at_once, search.trials)


def _threads(search: SearchJob, needs: dict[str, float]) -> dict[str, str]:
    return {"OMP_NUM_THREADS": str(max(1, int(needs["CPU"] / search.ranks)))}


def _train_shared(search: SearchJob, job: Job, needs: dict[str, float], variables: dict[str, str]) -> None:
    note(f"Training the stages up to {job.last_stage} once, for all trials.")
    # On a Ray of our own nothing else runs yet, so they may have every core.
    cores = needs if search.address else {"CPU": ray.cluster_resources()["CPU"]}
    task: Any = ray.remote(train_shared).options(num_cpus=needs["CPU"], num_gpus=needs["GPU"])
    if fault := ray.get(task.remote(job, search.ranks, variables | _threads(search, cores))):
        raise ActspanError(fault)


if __name__ == "__main__":
    drive(lambda search: run_search(SearchJob.model_validate_json(search)))

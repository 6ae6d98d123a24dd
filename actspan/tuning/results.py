"""What a search leaves for people: a table, `best.yaml`, and a child run in MLflow for each trial."""

from dataclasses import dataclass

import yaml

from actspan import storage
from actspan.console import aligned
from actspan.datasets.dataset import Dataset
from actspan.tracking.receipt import read_receipt
from actspan.tuning.ledger import Ledger, SearchJob, Trial
from actspan.tuning.planning import trial_job
from actspan.workflows.recipe import Keys, nested
from actspan.workflows.run_folder import RECEIPT, RECORD

BEST, TABLE, PLOT = "best.yaml", "trials.txt", "scores.png"
MLFLOW_STATUS = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


@dataclass(frozen=True)
class Search:
    trials: list[Trial]  # best first
    recipe: str  # `best.yaml`
    run_id: str | None  # of the parent run, if MLflow has it

    @property
    def best(self) -> Trial:
        return self.trials[0]

    @property
    def share_of_steps(self) -> float:
        """Of those that the same trials would take in full."""
        return sum(trial.steps for trial in self.trials) / sum(trial.total_steps for trial in self.trials)

    def table(self) -> str:
        rows = [["trial", *self.best.keys, "validation mAP", "steps", ""]]
        for trial in self.trials:
            score = "" if trial.score is None else f"{trial.score:.2f}"
            values = map(str, trial.keys.values())
            rows.append([f"{trial.number:03d}", *values, score, str(trial.steps), trial.status])
        return aligned(rows, left=(0, len(rows[0]) - 1))

    def __str__(self) -> str:
        lines = [self.table(), "", f"The trials took {self.share_of_steps:.0%} of their full steps."]
        lines.append(f"Best: {self.recipe}")
        return "\n".join(lines + [f"MLflow: run {self.run_id}"] * bool(self.run_id))


def described(trial: Trial) -> str:
    keys = " ".join(f"{key}={value}" for key, value in trial.keys.items())
    if trial.status == "failed":
        return f"{keys} failed. {trial.fault}"
    return f"{keys} {trial.status} after step {trial.steps}, at validation mAP {trial.score:.2f}."


def recipe_yaml(keys: Keys) -> bytes:
    """Keys that were sized stay unset, and are sized again in the same way."""
    return yaml.safe_dump(nested(keys), sort_keys=False, allow_unicode=True).encode()


def track_trial(search: SearchJob, ledger: Ledger, trial: Trial, dataset: Dataset) -> None:
    """Sends what MLflow lacks of a trial that has ended. Workers never talk to MLflow."""
    from actspan.workflows.run_tracking import track_folder, tracker_for

    folder = trial.folder(search.out)
    if search.parent_run is None or not storage.exists(storage.join(folder, RECORD)):
        return
    receipt = read_receipt(storage.join(folder, RECEIPT), search.tracking_uri)
    if receipt.complete and receipt.delivered_steps.get("", 0) >= trial.steps - 1:
        return
    job = trial_job(search, ledger, trial, dataset)
    tracker = tracker_for(job, search.tracking_uri, dataset.manifest.fingerprint, search.parent_run)
    tracker.start()
    tracker.log_results({} if trial.score is None else {"search_mAP": trial.score}, {})
    track_folder(folder, tracker)
    tracker.close(MLFLOW_STATUS[trial.status])

"""What runs on Ray's workers: a trial is the ordinary training job, reporting at each rung."""

from typing import Any

from ray import tune

from actspan import storage
from actspan.console import QUIET_VARIABLE
from actspan.distributed.launch import started_ranks
from actspan.documents import read_document
from actspan.errors import ActspanError
from actspan.tuning.trial_ranks import TrialRanks
from actspan.workflows.job import Job
from actspan.workflows.run_folder import METRICS, RunMetrics

KEPT_ONE_IN = 4


def rung_result(rung: int, step: float, score: float) -> dict[str, Any]:
    """ASHA spaces its rungs by the factor that it thins trials by. Ours only double, so time is recoded."""
    return {"rung": rung, "rung_time": KEPT_ONE_IN**rung, "step": int(step), "score": score}


class TrialRunner(tune.Trainable):
    _ranks: TrialRanks | None = None
    _is_at_rung = False

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._leave_trial()
        self.config = new_config
        return True

    def step(self) -> dict[str, Any]:
        try:
            return self._advance(Job.model_validate_json(self.config["job"]))
        except ActspanError as error:
            self._close()
            return {"fault": str(error), "done": True}

    def cleanup(self) -> None:
        self._leave_trial()
        self._close()

    def _advance(self, job: Job) -> dict[str, Any]:
        if self._ranks is None:
            self._ranks = TrialRanks(self.config["ranks"], self.config["variables"] | {QUIET_VARIABLE: "1"})
        reached = self._ranks.go_on() if self._is_at_rung else self._ranks.start(job)
        # A resumed trial may come by a rung again.
        while reached and job.review_shares.index(reached["share"]) < self.config["rungs_passed"]:
            reached = self._ranks.go_on()
        self._is_at_rung = reached is not None
        if reached:
            return rung_result(job.review_shares.index(reached["share"]), reached["step"], reached["score"])
        metrics = read_document(RunMetrics, storage.join(job.out, METRICS))
        assert metrics.validation is not None
        return {"score": metrics.validation["average"], "step": metrics.steps, "done": True}

    def _leave_trial(self) -> None:
        if self._ranks and self._is_at_rung:
            self._is_at_rung = False
            try:
                self._ranks.stop()
            except ActspanError:
                self._close()

    def _close(self) -> None:
        if self._ranks:
            self._ranks.close()
        self._ranks, self._is_at_rung = None, False


def train_shared(job: Job, ranks: int, variables: dict[str, str]) -> str | None:
    """Returns the fault, if there is one."""
    try:
        with started_ranks("actspan.workflows.rank", job.model_dump_json(), ranks, variables) as started:
            started.wait()
    except ActspanError as error:
        return str(error)
    return None

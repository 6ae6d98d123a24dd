"""`search.json`: what a search was asked, and what its trials have scored. It is all that a resume needs."""

from typing import Literal

from pydantic import Field

from actspan import storage
from actspan.documents import write_document
from actspan.schema import Strict, Versioned
from actspan.tuning.space import Space
from actspan.workflows.recipe import Keys

LEDGER = "search.json"


class Trial(Strict):
    number: int
    keys: Keys
    status: Literal["running", "finished", "stopped", "failed"] = "running"
    rung_scores: list[float] = Field([])  # validation mAP at each rung that it has reached
    score: float | None = None  # at its end, or else at its last rung
    steps: int = 0
    total_steps: int = 0
    fault: str | None = None

    def folder(self, out: str) -> str:
        return storage.join(out, "trials", f"{self.number:03d}")


class Ledger(Versioned):
    requested: Keys
    space: Space
    data_fingerprint: str
    rung_shares: list[float]  # of a trial's steps; none without early stopping
    trials: list[Trial] = Field([])

    def ranked(self) -> list[Trial]:
        """A trial that went further comes first, since scores at different rungs do not compare."""
        return sorted(
            self.trials,
            key=lambda trial: (
                trial.status != "finished",
                trial.status == "failed",
                -len(trial.rung_scores) * (trial.status != "finished"),
                -(trial.score or 0),
            ),
        )

    def save(self, out: str) -> None:
        write_document(storage.join(out, LEDGER), self)


class SearchJob(Strict):
    """What the command tells Ray's driver."""

    data: str
    out: str
    trials: int
    first_point: Keys | None  # the recipe's own values, where the space holds them
    shared_stage: str | None
    ranks: int
    cpus: float | None
    gpus: float | None
    address: str | None
    tracking_uri: str
    parent_run: str | None

"""The one training loop."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from actspan import storage
from actspan.console import note, progress
from actspan.datasets.dataset import Dataset
from actspan.datasets.plan import plan_for
from actspan.datasets.stream import stream
from actspan.distributed import checkpoints
from actspan.distributed.checkpoints import Checkpoint, CheckpointWriter
from actspan.distributed.config import TrainConfig
from actspan.distributed.history import History, read_history
from actspan.distributed.loader import Loader
from actspan.distributed.ranks import Ranks
from actspan.distributed.trainer import Trainer
from actspan.errors import ActspanError, StoppedError
from actspan.models.method import Method
from actspan.temporal.sample import Sample

CALIBRATION_VIDEOS, CALIBRATION_SNIPPETS = 64, 256


@dataclass(frozen=True)
class Stage:
    method: Method
    config: TrainConfig
    seed: int
    dataset: Dataset
    rows: np.ndarray  # the training videos
    folder: str
    validate: Callable[[nn.Module], float] | None  # higher is better; every rank calls it
    margin_points: float  # Later weights win unless their score trails the best by more than this.
    supervise: Callable[[Sample], Sample] = lambda sample: sample  # gives a sample what it may learn from
    initial_weights: dict[str, Tensor] | None = None
    before_write: Callable[[], object] = lambda: None  # on rank 0; it raises if the folder is no longer ours
    # A search's say: every rank calls `review` with the validation score after each of these shares of the
    # steps. It may raise. It does not choose weights, so a trial gives what `train` would.
    review_shares: Sequence[float] = ()
    review: Callable[[float, int, float], None] = lambda share, step, score: None


def fit(stage: Stage, ranks: Ranks, on_step: Callable[[dict[str, float]], None]) -> tuple[nn.Module, int]:
    """Trains, or resumes. Returns the averaged weights that validation chose, or the last, and their step.

    Rank 0 calls `on_step` with each line of the history, those before a resume included.
    """
    return _Fit(stage, ranks, on_step).run()


class _Fit:
    def __init__(self, stage: Stage, ranks: Ranks, on_step: Callable[[dict[str, float]], None]) -> None:
        self.stage, self.ranks, self.on_step = stage, ranks, on_step
        config, method = stage.config, stage.method
        self.total_steps = total = config.total_steps(len(stage.rows))
        self.validation_steps = {-(-total * (i + 1) // config.validations) for i in range(config.validations)}
        self.plan = plan_for(
            stage.dataset, stage.rows, config.batch_size, stage.seed, method.pairs(config.batch_size)
        )
        self.checkpoint_folder = storage.join(stage.folder, "checkpoints")
        saved = checkpoints.load_latest(self.checkpoint_folder, says_so=ranks.leads)
        if len(set(ranks.gather(saved and saved.step))) > 1:
            raise ActspanError(f"The ranks see different checkpoints in {self.checkpoint_folder}. Try again.")

        torch.manual_seed(stage.seed)
        self.network = network = method.build_network([] if saved else _calibration_samples(stage))
        if weights := saved.state["weights"] if saved else stage.initial_weights:
            network.load_state_dict(weights)
        self.trainer = Trainer(network, method, config, ranks)
        if saved:
            self.trainer.restore(saved.state, saved.step)
        start = saved or Checkpoint(0, {}, None, None)
        self.first_step, self.unvalidated = start.step, start.unvalidated
        self.best_score, self.chosen_step = start.best_score, start.chosen_step
        self.chosen_weights = start.state.get("chosen", {})
        self.history: History | None = None
        self.writer = CheckpointWriter(self.checkpoint_folder)

    def run(self) -> tuple[nn.Module, int]:
        stage, total_steps = self.stage, self.total_steps
        with ExitStack() as stack:
            if self.ranks.leads:
                self.history = stack.enter_context(
                    History(stage.folder, self.first_step - bool(self.unvalidated))
                )
                _announce(self.trainer, self.first_step, total_steps, len(self.plan.groups(0)))
                for record in read_history(stage.folder):
                    self.on_step(record)
            stack.enter_context(self.writer)
            advance = stack.enter_context(
                progress("Training", total_steps, self.first_step, self.ranks.leads)
            )
            if self.unvalidated:
                self._end_step(self.unvalidated)
            loader = Loader(
                stage.dataset,
                self.plan,
                self.trainer.method,
                lambda sample: stage.method.precompute(
                    self.network, stage.supervise(sample), self.trainer.dtype
                ),
            )
            batches = loader.hands(range(self.first_step, total_steps), self.ranks, stage.config.accumulation)
            started = time.perf_counter()
            for step, hands in enumerate(batches, self.first_step + 1):
                waited = time.perf_counter() - started
                epoch_end = math.ceil(step / self.plan.steps_per_epoch) * self.plan.steps_per_epoch
                record = {
                    "step": step,
                    **self.trainer.step(hands, step - 1, total_steps, epoch_end / total_steps),
                }
                self._end_step(record | {"seconds": time.perf_counter() - started, "data_seconds": waited})
                best = "" if self.best_score is None else f", best validation mAP {self.best_score:.1f}"
                advance(status=f"loss {record['loss']:.3f}{best}")
                started = time.perf_counter()
        weights = self.chosen_weights or self.trainer.averaged_weights()
        return self._holding(weights), self.chosen_step or total_steps

    def _holding(self, weights: dict[str, Tensor]) -> nn.Module:
        return self.stage.method.network_with(weights).to(self.ranks.device)

    def _end_step(self, record: dict[str, float]) -> None:
        step = int(record["step"])
        stopped = StoppedError(f"Stopped by SIGTERM after step {step}. Run the same command again to resume.")
        try:
            record = record | self._validated(step)
        except StoppedError:  # Validation can outlast a scheduler's grace period.
            self._save(step, unvalidated=record)
            raise stopped from None
        if self.history:
            self.stage.before_write()
            self.history.append(record)
            self.on_step(record)
            self.writer.require_sound()
        if (
            step % self.stage.config.checkpoint_every == 0
            or step == self.total_steps
            or self.trainer.should_stop
        ):
            self._save(step)
        if self.trainer.should_stop:
            raise stopped

    def _validated(self, step: int) -> dict[str, float]:
        reviews = [share for share in self.stage.review_shares if math.ceil(share * self.total_steps) == step]
        if not self.stage.validate or not (reviews or step in self.validation_steps):
            return {}
        weights = self.trainer.averaged_weights()
        score = self.stage.validate(self._holding(weights))
        if step in self.validation_steps:
            self.best_score = max(score, self.best_score or score)
            if score >= self.best_score - self.stage.margin_points:
                self.chosen_weights, self.chosen_step = weights, step
        for share in reviews:
            self.stage.review(share, step, score)
        return {"validation_mAP": score}

    def _save(self, step: int, unvalidated: dict[str, float] | None = None) -> None:
        state = self.trainer.state() | {"chosen": self.chosen_weights}
        if self.history:
            sync = self.history.syncer()

            def first() -> None:
                self.stage.before_write()
                sync()

            self.writer.start(Checkpoint(step, state, self.best_score, self.chosen_step, unvalidated), first)


def _calibration_samples(stage: Stage) -> list[Sample]:
    """A thinned spread of the training videos, the same for every seed and rank."""

    def thinned(_: object, samples: list[Sample]) -> Sample:
        (sample,) = samples
        kept = _spread(sample.timeline.snippets, CALIBRATION_SNIPPETS)
        streams = {name: rows[kept] for name, rows in sample.streams.items()}
        return replace(sample, streams=streams, subjects=sample.subjects and sample.subjects.take(kept))

    rows = stage.rows[_spread(len(stage.rows), CALIBRATION_VIDEOS)].tolist()
    return list(stream(stage.dataset, rows, lambda row: [row], thinned))


def _spread(total: int, at_most: int) -> np.ndarray:
    count = min(total, at_most)
    return np.arange(count) * total // count


def _announce(trainer: Trainer, first_step: int, total_steps: int, groups: int) -> None:
    ranks, precision = trainer.ranks, "bf16" if trainer.dtype == torch.bfloat16 else "fp32"
    work = (
        f"Resuming after step {first_step} of {total_steps}"
        if first_step
        else f"Training for {total_steps} steps"
    )
    note(f"{work} on {ranks.count} {ranks.device.type} rank(s), ZeRO-{trainer.zero.stage}, {precision}.")
    if (idle := ranks.count - groups) > 0:
        note(f"{idle} rank(s) idle in each step. Raise train.batch_size to use them.")

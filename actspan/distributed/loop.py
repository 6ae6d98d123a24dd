"""The one training loop."""

import copy
import math
import time
from collections.abc import Callable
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
from actspan.distributed.checkpoints import Checkpoint
from actspan.distributed.config import TrainConfig
from actspan.distributed.history import History, read_history
from actspan.distributed.loader import Loader
from actspan.distributed.ranks import Ranks
from actspan.distributed.trainer import Trainer
from actspan.models.method import Method
from actspan.temporal.sample import Sample

CALIBRATION_VIDEOS, CALIBRATION_SNIPPETS = 64, 256
# Small validation sets are noisy, so later weights win unless they trail the best by more than this.
SELECTION_MARGIN_POINTS = 1.0


@dataclass(frozen=True)
class Stage:
    method: Method
    config: TrainConfig
    seed: int
    dataset: Dataset
    rows: np.ndarray  # the training videos
    folder: str
    validate: Callable[[nn.Module], float] | None  # higher is better; every rank calls it
    supervise: Callable[[Sample], Sample] = lambda sample: sample  # gives a sample what it may learn from
    initial_weights: dict[str, Tensor] | None = None


def fit(stage: Stage, ranks: Ranks, on_step: Callable[[dict[str, float]], None]) -> tuple[nn.Module, int]:
    """Trains, or resumes. Returns the averaged weights that validation chose, or the last, and their step.

    Rank 0 calls `on_step` with each line of the history, those before a resume included.
    """
    config = stage.config
    total_steps = config.total_steps(len(stage.rows))
    validation_steps = {-(-total_steps * (i + 1) // config.validations) for i in range(config.validations)}
    plan = plan_for(
        stage.dataset, stage.rows, config.batch_size, stage.seed, stage.method.pairs(config.batch_size)
    )
    checkpoint_folder = storage.join(stage.folder, "checkpoints")
    saved = checkpoints.load_latest(checkpoint_folder, says_so=ranks.leads)

    torch.manual_seed(stage.seed)
    network = stage.method.build_network([] if saved else _calibration_samples(stage))
    if weights := saved.state["weights"] if saved else stage.initial_weights:
        network.load_state_dict(weights)
    chosen = copy.deepcopy(network).to(ranks.device)
    trainer = Trainer(network, stage.method.build_objective(), config, ranks)
    if saved:
        trainer.restore(saved.state, saved.step)
    first_step, best_score, chosen_step = (
        (saved.step, saved.best_score, saved.chosen_step) if saved else (0, None, None)
    )
    chosen_weights = saved.state.get("chosen", {}) if saved else {}
    del saved

    with ExitStack() as stack:
        history = stack.enter_context(History(stage.folder, first_step)) if ranks.leads else None
        if history:
            _announce(trainer, first_step, total_steps, len(plan.groups(0)))
            for record in read_history(stage.folder):
                on_step(record)
        advance = stack.enter_context(progress("Training", total_steps, first_step, shown=ranks.leads))
        loader = Loader(
            stage.dataset,
            plan,
            stage.method,
            lambda sample: stage.method.precompute(chosen, stage.supervise(sample)),
        )
        batches = loader.hands(range(first_step, total_steps), ranks, config.accumulation)
        started = time.perf_counter()
        for step, hands in enumerate(batches, first_step + 1):
            epoch_end = math.ceil(step / plan.steps_per_epoch) * plan.steps_per_epoch
            record = {"step": step, **trainer.step(hands, step - 1, total_steps, epoch_end / total_steps)}
            record["seconds"] = time.perf_counter() - started
            if stage.validate and step in validation_steps:
                weights = trainer.averaged_weights()
                chosen.load_state_dict(weights)
                record["validation_mAP"] = score = stage.validate(chosen)
                best_score = max(score, best_score or score)
                if score >= best_score - SELECTION_MARGIN_POINTS:
                    chosen_weights, chosen_step = weights, step
            if history:
                history.append(record)
                on_step(record)
            if step % config.checkpoint_every == 0 or step == total_steps:
                state = trainer.state() | {"chosen": chosen_weights}
                if history:
                    history.sync()
                    checkpoints.save(checkpoint_folder, Checkpoint(step, state, best_score, chosen_step))
                del state
            best = "" if best_score is None else f", best validation mAP {best_score:.1f}"
            advance(status=f"loss {record['loss']:.3f}{best}")
            started = time.perf_counter()

    chosen.load_state_dict(chosen_weights or trainer.averaged_weights())
    return chosen, chosen_step or total_steps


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

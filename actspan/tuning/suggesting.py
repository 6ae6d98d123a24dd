"""Each new trial's values. Optuna's study is rebuilt from the ledger, so a resume has nothing to restore."""

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from actspan.tuning.ledger import Ledger, Trial
from actspan.tuning.space import Range, Space
from actspan.workflows.recipe import Keys

RANDOM_TRIALS = 8
ATTEMPTS = 32  # to find a point that has not been tried


def next_point(ledger: Ledger, trials: int, first_point: Keys | None) -> Keys | None:
    """None once the space is used up. A space that the trials can cover is covered in order."""
    space, tried = ledger.space, [trial.keys for trial in ledger.trials]
    if space.points is not None or space.size <= trials:
        return next((point for point in space.every_point() if point not in tried), None)
    if first_point and not tried:
        return first_point
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = _distributions(space)
    seed = (ledger.requested.get("seed", 0) * 10_007 + len(tried)) % 2**32
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
    )
    study.add_trials(
        _told(trial, distributions) for trial in ledger.trials if trial.status in ("finished", "stopped")
    )
    for attempt in range(ATTEMPTS):
        if attempt == ATTEMPTS // 2:  # TPE has settled on points that are taken.
            study.sampler = optuna.samplers.RandomSampler(seed)
        point = {key: _tidy(space, key, value) for key, value in study.ask(distributions).params.items()}
        if point not in tried:
            return point
    return None


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    def of(axis: Range | list) -> BaseDistribution:
        if isinstance(axis, list):
            return CategoricalDistribution(axis)
        if axis.whole:
            return IntDistribution(int(axis.low), int(axis.high), axis.log)
        return FloatDistribution(axis.low, axis.high, axis.log)

    return {key: of(axis) for key, axis in space.axes.items()}


def _told(trial: Trial, distributions: dict[str, BaseDistribution]) -> optuna.trial.FrozenTrial:
    is_finished = trial.status == "finished"
    return create_trial(
        state=TrialState.COMPLETE if is_finished else TrialState.PRUNED,
        value=trial.score if is_finished else None,
        params=trial.keys,
        distributions=distributions,
        intermediate_values=dict(enumerate(trial.rung_scores)),
    )


def _tidy(space: Space, key: str, value: object) -> object:
    """Three digits, for people to read and retype."""
    axis = space.axes[key]
    if isinstance(axis, Range) and isinstance(value, float):
        return min(max(float(f"{value:.3g}"), axis.low), axis.high)
    return value

"""From a recipe and a space to the jobs of a search: its rungs, its shared stages and its trials."""

from actspan import storage
from actspan.datasets.dataset import Dataset
from actspan.datasets.splits import HOLDOUT, split
from actspan.models.card import CARD
from actspan.tuning.ledger import Ledger, SearchJob, Trial
from actspan.tuning.space import Space
from actspan.workflows.job import Job, supervision_of
from actspan.workflows.recipe import Keys, build_recipe
from actspan.workflows.run_folder import MODEL
from actspan.workflows.train import plan_job

SHARED = "shared"
FIRST_RUNG_SHARE, LAST_RUNG_SHARE = 0.1, 0.8
# Earlier stages follow these keys of the last.
KEYS_OF_EVERY_STAGE = ("seed", "train.batch_size", "train.max_steps", "train.precision")


def for_trials(requested: Keys, dataset: Dataset) -> Keys:
    """Trials always validate, and never test. The subsets are settled first, so that test stays apart."""
    recipe = build_recipe(requested)
    names = split(dataset, recipe.data, supervision_of(recipe)).names
    return requested | {
        "data.train": names.train,
        "data.validation": names.validation or HOLDOUT,
        "data.test": None,
    }


def rung_shares(requested: Keys, space: Space) -> list[float]:
    """The first comes after every trial's warm-up and ramp, and each is twice as late as the one before."""
    settled = build_recipe(requested).flat()
    share = max(
        FIRST_RUNG_SHARE,
        *(
            value
            for key in ("train.warmup_share", "loss.ramp_share")
            for value in (space.extremes(key) if key in space.axes else [settled.get(key, 0)])
        ),
    )
    return [share * 2**rung for rung in range(4) if share * 2**rung < LAST_RUNG_SHARE]


def shared_stage(requested: Keys, space: Space) -> str | None:
    """The last of the earlier stages that no searched key touches."""
    earlier = {"pmil": ["smil"], "petal-weak": ["smil", "pmil"]}.get(requested["method"], [])
    shared = None
    for stage in earlier:
        if any(key.startswith(f"{stage}.") or key in KEYS_OF_EVERY_STAGE for key in space.axes):
            break
        if stage == "pmil" or not (requested.get("proposals") or requested.get("start_from")):
            shared = stage
    return shared


def shared_job(search: SearchJob, ledger: Ledger, dataset: Dataset) -> Job | None:
    """None if there is nothing to share, or it is there."""
    if search.shared_stage is None or _shared_model(search):
        return None
    job = plan_job(
        for_trials(ledger.requested, dataset), dataset, storage.join(search.out, SHARED), None, quiet=True
    )
    return job.model_copy(update={"last_stage": search.shared_stage})


def trial_job(search: SearchJob, ledger: Ledger, trial: Trial, dataset: Dataset) -> Job:
    keys = for_trials(ledger.requested, dataset) | trial.keys
    if model := _shared_model(search):
        keys["start_from"] = model
    job = plan_job(keys, dataset, trial.folder(search.out), None, quiet=True)
    recipe = job.recipe
    trial.total_steps = recipe.train.total_steps(
        len(split(dataset, recipe.data, supervision_of(recipe)).train)
    )
    return job.model_copy(update={"review_shares": ledger.rung_shares})


def _shared_model(search: SearchJob) -> str | None:
    model = storage.join(search.out, SHARED, search.shared_stage or "", MODEL)
    return model if search.shared_stage and storage.exists(storage.join(model, CARD)) else None

"""`actspan tune`: checks everything, hands the search to Ray's driver, and reports."""

from collections.abc import Mapping, Sequence

from actspan import storage
from actspan.console import note
from actspan.datasets.dataset import Dataset
from actspan.datasets.splits import split
from actspan.distributed.ray_cluster import run_driver
from actspan.documents import read_document
from actspan.errors import ActspanError
from actspan.lease import Lease
from actspan.schema import first_difference, flattened
from actspan.storage import Location
from actspan.tracking import default_uri
from actspan.tracking.runs import Tracker
from actspan.tuning import planning, results
from actspan.tuning.ledger import LEDGER, Ledger, SearchJob
from actspan.tuning.results import Search
from actspan.tuning.space import MAX_TRIALS, read_space
from actspan.workflows.job import Job, supervision_of
from actspan.workflows.recipe import Keys
from actspan.workflows.recipe_files import requested_keys
from actspan.workflows.run_folder import RECEIPT
from actspan.workflows.train import plan_job

DEFAULT_TRIALS = 16


def tune(
    recipe: Location,
    data: Location,
    out: Location,
    *,
    trials: int | None = None,
    space: Location | None = None,
    overrides: Mapping[str, object] | None = None,
    proposals: Sequence[Location] = (),
    early_stop: bool = True,
    nproc: int = 1,
    cpus: float | None = None,
    gpus: float | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Search:
    """Searches recipe keys on validation data. The same call resumes it, and more `trials` extend it.

    `trials` defaults to 16, or to every point of a space that only lists values. `nproc`, `cpus` and `gpus`
    are each trial's; `gpus` may be a fraction. `address` is a Ray cluster's. Without it, Ray runs here.
    """
    if not (
        nproc >= 1
        and (cpus is None or cpus > 0)
        and (gpus in (None, 0, nproc) or (nproc == 1 and 0 < (gpus or 0) < 1))
    ):
        raise ActspanError(
            "--nproc and --cpus must be above 0. --gpus is 0, one for each rank, or a fraction for one."
        )
    outside = {"proposals": list(map(storage.absolute, proposals))} if proposals else {}
    requested = _with_absolute_paths(requested_keys(recipe, {**(overrides or {}), **outside}))
    out, dataset = storage.absolute(out), Dataset(storage.absolute(data))
    searched = read_space(space, requested)
    if trials is None:
        trials = int(searched.size) if searched.is_listed else DEFAULT_TRIALS
    if not 1 <= trials <= MAX_TRIALS:
        raise ActspanError(f"--trials must be from 1 to {MAX_TRIALS:,}, and would be {trials:,}.")
    plain = _plain_job(requested, dataset, out)
    own_values = {key: plain.resolved[key] for key in searched.axes}
    asked = Ledger(
        requested=requested,
        space=searched,
        data_fingerprint=plain.fingerprint,
        rung_shares=planning.rung_shares(requested, searched) if early_stop else [],
    )
    _earlier(asked, out)

    uri = tracking_uri or default_uri()
    params = requested | {"data.fingerprint": dataset.manifest.fingerprint}
    params |= flattened({"space": searched.model_dump()["axes"]})
    with Lease(out), Tracker(uri, storage.join(out, RECEIPT), storage.name_of(out), params, {}) as tracker:
        ledger = _earlier(asked, out) or asked
        _retry_failures(ledger)
        ledger.save(out)
        job = SearchJob(
            data=dataset.location,
            out=out,
            trials=int(min(trials, searched.size)),
            first_point=own_values if searched.holds(own_values) else None,
            shared_stage=planning.shared_stage(requested, searched),
            ranks=nproc,
            cpus=cpus,
            gpus=gpus,
            address=address,
            tracking_uri=uri,
            parent_run=tracker.run_id(),
        )
        ended = sum(trial.status != "running" for trial in ledger.trials)
        if ended:
            note(f"{ended} trial(s) ended earlier.")
        if ended < max(job.trials, len(ledger.trials)):
            run_driver("actspan.tuning.driver", job.model_dump_json(), address)
        return _report(job.model_copy(update={"parent_run": tracker.run_id()}), dataset, tracker)


def _with_absolute_paths(requested: Keys) -> Keys:
    """Ray's workers have other working folders."""
    paths = {key: requested[key] for key in ("start_from", "evaluate.class_scores") if requested.get(key)}
    files = (
        {"proposals": list(map(storage.absolute, requested["proposals"]))} if "proposals" in requested else {}
    )
    return requested | {key: storage.absolute(path) for key, path in paths.items()} | files


def _plain_job(requested: Keys, dataset: Dataset, out: str) -> Job:
    """The recipe as it stands, checked as `train` would."""
    job = plan_job(planning.for_trials(requested, dataset), dataset, storage.join(out, "unused"), None)
    supervision = supervision_of(job.recipe)
    if not len(dataset.flattened(supervision, split(dataset, job.recipe.data, supervision).validation)[0]):
        raise ActspanError("The validation videos hold no action, so trials could not be compared.")
    return job


def _earlier(asked: Ledger, out: str) -> Ledger | None:
    if not storage.exists(storage.join(out, LEDGER)):
        storage.require_unused(out, own=[RECEIPT])
        return None
    stored = read_document(Ledger, storage.join(out, LEDGER))
    if difference := first_difference(stored, asked, set(Ledger.model_fields) - {"trials"}):
        raise ActspanError(f"{out} holds another search: {difference}. Choose another --out, or delete it.")
    return stored


def _retry_failures(ledger: Ledger) -> None:
    """The cause may have been a machine or a store."""
    for trial in ledger.trials:
        if trial.status == "failed":
            trial.status, trial.fault = "running", None


def _report(job: SearchJob, dataset: Dataset, tracker: Tracker) -> Search:
    from actspan.tuning.plots import score_plots

    ledger = read_document(Ledger, storage.join(job.out, LEDGER))
    for trial in ledger.trials:
        results.track_trial(job, ledger, trial, dataset)
    search = Search(ledger.ranked(), storage.join(job.out, results.BEST), job.parent_run)
    if search.best.status != "finished":
        faults = [trial.fault for trial in search.trials if trial.fault]
        raise ActspanError(f"No trial finished. The first fault: {faults[0] if faults else 'none'}")
    files = {
        results.BEST: results.recipe_yaml(ledger.requested | search.best.keys),
        results.TABLE: f"{search.table()}\n".encode(),
        results.PLOT: score_plots(ledger),
    }
    for name, content in files.items():
        storage.write(storage.join(job.out, name), content)
    tracker.log_results(
        {"best_validation_mAP": search.best.score or 0, "share_of_steps": search.share_of_steps}, files
    )
    return search

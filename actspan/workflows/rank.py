"""One rank's part in a training run: fit, score, save, track."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from actspan import storage
from actspan.datasets.dataset import Dataset
from actspan.distributed.launch import run_rank
from actspan.distributed.ranks import Ranks, joined_ranks
from actspan.distributed.stopping import on_sigterm
from actspan.errors import ActspanError, StoppedError
from actspan.lease import Lease
from actspan.workflows import run_folder
from actspan.workflows.job import Job
from actspan.workflows.run_context import Lead, Review, RunContext
from actspan.workflows.stages import train_stages

# NFS may take this long to show one machine what another has written.
SHARING_SECONDS = 30


def run_job(plan: Callable[[], Job], review: Review | None = None) -> None:
    """Rank 0 calls `plan`, and `review` if the job has `review_shares`."""
    with joined_ranks() as (ranks, watch), on_sigterm():
        job = ranks.from_lead(plan)
        dataset, stopped = Dataset(job.data), None
        try:
            with ExitStack() as stack:
                lead = _take_lead(job, dataset, stack) if ranks.leads else None
                if lead and (tracker := lead.tracker):
                    watch.last_rites.append(lambda: tracker.close("FAILED"))
                _require_shared(job.out, ranks, lead)
                if not ranks.from_lead(lambda: storage.exists(storage.join(job.out, run_folder.METRICS))):
                    train_stages(RunContext(job, dataset, ranks, lead, review))
                if lead and lead.tracker:
                    from actspan.workflows.run_tracking import track_folder

                    track_folder(job.out, lead.tracker)
        except StoppedError as error:
            stopped = error
        # A launcher kills the rest when one rank exits, so none leaves before rank 0 has written everything.
        ranks.barrier()
        if stopped:
            raise stopped


def _take_lead(job: Job, dataset: Dataset, stack: ExitStack) -> Lead:
    lease = stack.enter_context(Lease(job.out))
    run_folder.start_run(job)
    if job.tracking_uri is None:
        return Lead(lease, None)
    from actspan.workflows.run_tracking import tracker_for  # MLflow takes a second and 100 MB to import.

    return Lead(lease, stack.enter_context(tracker_for(job, job.tracking_uri, dataset.manifest.fingerprint)))


def _require_shared(out: str, ranks: Ranks, lead: Lead | None) -> None:
    """A rank that could not see the checkpoints would resume from other weights."""
    claim = ranks.from_lead(lambda: lead and lead.lease.location)
    deadline = time.monotonic() + SHARING_SECONDS
    while claim and not storage.exists(claim):
        if time.monotonic() > deadline:
            raise ActspanError(
                f"Rank {ranks.rank} cannot see {out}. Give --out a folder that all machines share."
            )
        time.sleep(1)


if __name__ == "__main__":
    run_rank(lambda job: run_job(lambda: Job.model_validate_json(job)))

"""`actspan train --register`."""

import hashlib
import tempfile
from importlib.metadata import version
from pathlib import Path

from actspan import storage
from actspan.datasets.dataset import Dataset
from actspan.documents import read_document
from actspan.errors import ActspanError
from actspan.models.card import CARD, WEIGHTS
from actspan.tracking import registry
from actspan.tracking.receipt import Receipt
from actspan.tracking.store import connected
from actspan.workflows import run_folder
from actspan.workflows.job import Job
from actspan.workflows.lineage import store_training_videos
from actspan.workflows.run_folder import RunMetrics


def register(job: Job, name: str, receipt: Receipt) -> str:
    """Returns the version. A run is registered under a name once."""
    if not (receipt.complete and receipt.run_id and job.tracking_uri):
        raise ActspanError(
            f"The model is safe in {job.out}, but MLflow lacks its run. Run the same command again."
        )
    with connected(job.tracking_uri) as client, tempfile.TemporaryDirectory() as folder:
        if earlier := registry.registered_version(client, name, receipt.run_id):
            return earlier
        from actspan.workflows.pyfunc import save_pyfunc

        model, pyfunc, dataset = Path(folder, "model"), Path(folder, "pyfunc"), Dataset(job.data)
        for file in (WEIGHTS, CARD):
            storage.write(model / file, storage.read(storage.join(job.out, run_folder.MODEL, file)))
        store_training_videos(model, job, dataset)
        save_pyfunc(model, pyfunc, with_code=True)
        for file in (run_folder.RECIPE, run_folder.METRICS):
            storage.write(pyfunc / file, storage.read(storage.join(job.out, file)))
        metrics = read_document(RunMetrics, pyfunc / run_folder.METRICS)
        lineage = {key: job.resolved[key] for key in ("method", "data.train", "data.validation", "data.test")}
        lineage |= {"data.fingerprint": dataset.manifest.fingerprint, **metrics.headlines()}
        lineage |= {"actspan.version": version("actspan"), "actspan.source": _source_digest()}
        tags = {key: str(value) for key, value in lineage.items() if value is not None}
        return registry.add_version(client, name, receipt.run_id, str(pyfunc), tags)


def _source_digest() -> str:
    """Tells apart checkouts that share a version number."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]

"""Which videos a model has learned from, as hashes: of each one's id, and of its features."""

import numpy as np

from actspan import storage
from actspan.datasets.arrays import array_chunks, read_array
from actspan.datasets.dataset import Dataset
from actspan.datasets.splits import split
from actspan.models.card import TRAINED_ON
from actspan.storage import Location
from actspan.workflows.job import Job, supervision_of


def store_training_videos(model: Location, job: Job, dataset: Dataset) -> None:
    """Those of a model that the job started from count too."""
    rows = split(dataset, job.recipe.data, supervision_of(job.recipe)).train
    hashes = video_hashes(dataset, rows).ravel()
    if (earlier := job.resolved.get("start_from")) and storage.exists(storage.join(earlier, TRAINED_ON)):
        hashes = np.concatenate([hashes, training_videos(earlier)])
    storage.write(storage.join(model, TRAINED_ON), array_chunks(np.unique(hashes)))


def training_videos(model: Location) -> np.ndarray:
    return read_array(storage.join(model, TRAINED_ON)).copy()


def video_hashes(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """[2, rows] uint64."""
    return np.stack([dataset.id_hashes(rows), dataset.feature_hashes[rows]])

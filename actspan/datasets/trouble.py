"""What in packed data is likely to spoil training or its scores. It needs the index alone."""

import numpy as np

from actspan.datasets.dataset import Dataset
from actspan.errors import listing


def likely_trouble(dataset: Dataset) -> list[str]:
    return [*_missing_classes(dataset), *_short_actions(dataset), *_shared_videos(dataset)]


def _missing_classes(dataset: Dataset) -> list[str]:
    classes, found = np.array(dataset.manifest.classes, object), []
    for subset, rows in sorted(dataset.subsets.items()):
        missing = np.delete(classes, dataset.flattened("labels", rows)[0])
        if len(missing) and dataset.known("labels")[rows].any():
            found.append(f"Subset {subset!r} has no video of {listing(missing)}.")
    return found


def _short_actions(dataset: Dataset) -> list[str]:
    rows = np.arange(len(dataset))
    bounds, owners = dataset.flattened("segments", rows)
    is_short = bounds[:, 1] - bounds[:, 0] < dataset.column("step_seconds")[owners] - 1e-9
    if not is_short.any():
        return []
    labels = np.unique(dataset.flattened("segment_labels", rows)[0][is_short])
    return [
        f"{is_short.sum()} of {len(bounds)} segments are shorter than a snippet's step, and may not be "
        f"learned: {listing(dataset.manifest.classes[label] for label in labels)}. "
        "A smaller stride would help."
    ]


def _shared_videos(dataset: Dataset) -> list[str]:
    subsets = np.zeros(len(dataset), np.int64)
    spellings: dict[str, int] = {}
    for name, rows in dataset.subsets.items():
        subsets[rows] = spellings.setdefault(name.casefold(), len(spellings))
    order = np.lexsort((subsets, dataset.feature_hashes))
    hashes = dataset.feature_hashes[order]
    twins = np.flatnonzero((hashes[1:] == hashes[:-1]) & (np.diff(subsets[order]) > 0))
    if not len(twins):
        return []
    pairs = map(
        " = ".join, zip(dataset.ids(order[twins[:3]]), dataset.ids(order[twins[:3] + 1]), strict=True)
    )
    return [
        f"{len(twins)} video(s) are in two subsets under different names, which inflates scores: "
        f"{listing(pairs)}."
    ]

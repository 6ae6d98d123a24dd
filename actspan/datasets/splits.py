"""Which videos train, which choose, and which are scored at the end."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveInt

from actspan.datasets.annotations import NO_SUBSET
from actspan.datasets.dataset import Dataset
from actspan.errors import ActspanError, listing
from actspan.schema import Strict

AUTO = "auto"
HOLDOUT = "holdout"
HOLDOUT_SHARE = 0.1
USUAL_NAMES = {"train": ("train", "training"), "validation": ("validation", "val"), "test": ("test",)}


class DataConfig(Strict):
    train: str = AUTO
    validation: str | None = AUTO
    test: str | None = AUTO
    min_train_snippets: PositiveInt = 1


@dataclass(frozen=True)
class Splits:
    names: DataConfig  # with every `auto` settled
    train: np.ndarray  # rows
    validation: np.ndarray
    test: np.ndarray
    notes: list[str]


def matching_subsets(name: str, present: Iterable[str], source: str) -> list[str]:
    """The spellings of a subset's name: letter case does not matter."""
    present = list(present)
    if matches := [subset for subset in present if subset.casefold() == name.casefold()]:
        return matches
    raise ActspanError(f"{source} has no subset {name!r}. It has {listing(sorted(present))}.")


def subset_rows(dataset: Dataset, name: str) -> np.ndarray:
    spellings = matching_subsets(name, dataset.subsets, dataset.location)
    return np.sort(np.concatenate([dataset.subsets[spelling] for spelling in spellings]))


def split(dataset: Dataset, config: DataConfig, supervision: str = "segments") -> Splits:
    """Videos that lack `supervision`, the index column to train on, are left out and counted."""
    names = _settle(dataset, config)
    if names.train == AUTO:
        raise ActspanError(
            f"{dataset.location} has no training subset. It has {listing(sorted(dataset.subsets))}. "
            "Choose one with data.train=NAME; THUMOS14 trains on 'validation'."
        )
    rows, notes = {}, []
    for role, name in names.model_dump(include=set(USUAL_NAMES)).items():
        own = np.zeros(0, np.int64) if name in (None, HOLDOUT) else subset_rows(dataset, name)
        rows[role] = own[dataset.known(supervision)[own]]
        if len(rows[role]) < len(own):
            notes.append(
                f"Left out {len(own) - len(rows[role])} videos of {name!r} with no annotated {supervision}."
            )
    rows["train"] = rows["train"][dataset.column("snippets")[rows["train"]] >= config.min_train_snippets]
    if not len(dataset.flattened(supervision, rows["train"])[0]):
        raise ActspanError(
            f"Subset {names.train!r} of {dataset.location} has no annotated {supervision} to train on."
            + (" With video-level labels alone, train `pmil`." if supervision == "segments" else "")
        )
    if names.validation == HOLDOUT:
        held = _held_out(dataset, rows["train"])
        rows["train"], rows["validation"] = rows["train"][~held], rows["train"][held]
    return Splits(names, rows["train"], rows["validation"], rows["test"], notes)


def validation_rows(dataset: Dataset, config: DataConfig) -> np.ndarray:
    """Those of `split`, for data that need not have a training subset."""
    names = _settle(dataset, config)
    if names.validation in (None, HOLDOUT):
        return split(dataset, config, "labels").validation
    rows = subset_rows(dataset, str(names.validation))
    return rows[dataset.known("labels")[rows]]


def _settle(dataset: Dataset, config: DataConfig) -> DataConfig:
    names = config.model_dump(include=set(USUAL_NAMES))
    taken = [name.casefold() for name in names.values() if name not in (None, AUTO)]
    if repeated := [name for name in taken if taken.count(name) > 1]:
        raise ActspanError(
            f"data.train, data.validation and data.test may not overlap: two are {repeated[0]!r}."
        )
    free = {name.casefold() for name in dataset.subsets} - set(taken)
    # Most tools' exports name no subset.
    without = {"train": NO_SUBSET if NO_SUBSET in free else AUTO, "validation": HOLDOUT, "test": None}
    for role, usual in USUAL_NAMES.items():
        if names[role] == AUTO:
            found = [name for name in usual if name in free]
            if len(found) > 1:
                raise ActspanError(
                    f"{dataset.location} has both {listing(found)}. Choose with data.{role}=NAME."
                )
            names[role] = found[0] if found else without[role]
    return config.model_copy(update=names)


def _held_out(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """[rows] bool. Ids alone decide, so every run agrees; but no class may lose its last training video."""
    draws = dataset.id_hashes(rows) / 2.0**64
    labels, owners = dataset.flattened("labels", rows)
    held = draws < HOLDOUT_SHARE
    held[np.argmin(draws)] = True
    for label in np.setdiff1d(labels, labels[~held[owners]]):
        held[owners[labels == label]] = False
    return held

"""What a run reads besides its shards, checked before any rank starts."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from actspan import storage
from actspan.console import note
from actspan.datasets.dataset import Dataset
from actspan.datasets.splits import Splits
from actspan.documents import read_document
from actspan.errors import ActspanError, listing
from actspan.evaluation.class_scores import read_class_scores
from actspan.evaluation.detection_files import read_detections
from actspan.models.card import CARD, ModelCard
from actspan.storage import Location
from actspan.temporal.segments import Segments
from actspan.workflows.recipe import PetalWeakRecipe, PmilRecipe, Recipe, SupervisedRecipe


def check_inputs(recipe: Recipe, dataset: Dataset, splits: Splits) -> str:
    """Returns a fingerprint of all that the run learns from."""
    manifest = dataset.manifest
    if recipe.method == "petal" and manifest.features.subject_stream is None:
        raise ActspanError(
            f"PETAL needs subjects, and {dataset.location} has none. Pack spatial maps with --boxes, "
            "or train `actionformer`."
        )
    if not isinstance(recipe, SupervisedRecipe) and len(manifest.features.streams) > 2:
        raise ActspanError(
            f"{recipe.method} takes one stream or two, not {listing(manifest.features.streams)}."
        )
    if recipe.evaluate.class_scores:
        read_class_scores(
            recipe.evaluate.class_scores, dataset.ids([*splits.validation, *splits.test]), manifest.classes
        )
    if not isinstance(recipe, PmilRecipe | PetalWeakRecipe) or not (recipe.proposals or recipe.start_from):
        return manifest.fingerprint

    files = list(recipe.proposals)
    if files:
        proposals = read_proposals(files, manifest.classes)
        for rows in (splits.train, splits.validation, splits.test):
            require_coverage(proposals, dataset.ids(rows))
    if recipe.start_from:
        files.append(storage.join(recipe.start_from, CARD))
        card = read_document(ModelCard, files[-1])
        earlier = ["smil"] * (not recipe.proposals) + ["pmil"] * isinstance(recipe, PetalWeakRecipe)
        if card.architecture.method not in earlier:
            raise ActspanError(
                f"start_from is a {card.architecture.method} model; this run can use {listing(earlier)}."
            )
        if (card.classes, list(card.features.streams)) != (manifest.classes, list(manifest.features.streams)):
            raise ActspanError(f"{recipe.start_from} has other classes or streams than {dataset.location}.")
        card.require_fit(manifest.features, dataset.location)
    digests = [hashlib.sha256(storage.read(file)).hexdigest() for file in files]
    return hashlib.sha256(" ".join([manifest.fingerprint, *digests]).encode()).hexdigest()


def read_proposals(files: Sequence[Location], classes: list[str]) -> dict[str, Segments]:
    """Each video's proposals, in seconds. A label that is not among `classes` becomes -1."""
    index_of = {name: index for index, name in enumerate(classes)}
    proposals = {}
    for file in files:
        found = read_detections(file)
        labels = np.array([index_of.get(name, -1) for name in found.classes], np.int64)
        for video, own in found.videos.items():
            if video in proposals:
                raise ActspanError(f"{file} has proposals for video {video!r}, and so has an earlier file.")
            proposals[video] = replace(own, labels=labels[own.labels])
    return proposals


def require_coverage(proposals: Mapping[str, Segments] | None, videos: list[str]) -> None:
    missing = [] if proposals is None else [video for video in videos if video not in proposals]
    if missing and len(missing) == len(videos):
        raise ActspanError(
            f"The proposals cover none of {listing(videos, 3)}. Give --proposals a file for every subset "
            "in use."
        )
    if missing:
        note(f"The proposals have no entry for {listing(missing, 3)}.")

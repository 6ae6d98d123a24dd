"""`actspan promote`."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np
from torch import nn

from actspan.console import aligned
from actspan.datasets.dataset import Dataset
from actspan.datasets.splits import DataConfig, validation_rows
from actspan.errors import ActspanError, listing
from actspan.evaluation.bootstrap import paired_interval
from actspan.evaluation.detections import Detections
from actspan.evaluation.protocols import parse_tious, protocol_named
from actspan.evaluation.scores import Scores, score, score_videos
from actspan.models.card import ModelCard
from actspan.storage import Location
from actspan.tracking import default_uri
from actspan.tracking.artifacts import model_folder
from actspan.tracking.registry import Alias
from actspan.tracking.store import connected
from actspan.workflows.lineage import training_videos, video_hashes
from actspan.workflows.model_store import load_model, local_predictor

RECORDED_CLASSES = 10  # MLflow caps a tag's length.


@dataclass(frozen=True)
class Decision:
    model: str
    alias: str
    candidate: str  # versions
    holder: str | None
    moved: bool
    reason: str
    summaries: dict[str, str] = field(default_factory=dict)  # by version
    difference: float | None = None  # in points of mAP
    interval: tuple[float, float] | None = None  # 95%
    worse_classes: dict[str, float] = field(default_factory=dict)  # the change in AP, worst first

    def __str__(self) -> str:
        lines = [f"Version {version}: {summary}" for version, summary in self.summaries.items()]
        if self.interval:
            lines.append(
                f"Difference: {self.difference:+.2f}, 95% interval {self.interval[0]:+.2f} to "
                f"{self.interval[1]:+.2f}"
            )
        if self.worse_classes:
            rows = [(name, f"{change:+.2f}") for name, change in self.worse_classes.items()]
            lines.append(aligned([("Classes that got worse", "AP"), *rows]))
        outcome = f"moves to version {self.candidate}" if self.moved else f"stays on version {self.holder}"
        return "\n".join([*lines, f"{self.model}@{self.alias} {outcome}: {self.reason}."])


class _Contender(NamedTuple):
    version: str
    tags: Mapping[str, str]
    card: ModelCard
    network: nn.Module
    trained_on: np.ndarray


def promote(
    name: str,
    version: int | str,
    data: Location,
    *,
    alias: str = "champion",
    margin: float = 0.5,
    subset: str | None = None,
    protocol: str = "standard",
    tiou: str | None = None,
    tracking_uri: str | None = None,
) -> Decision:
    """Moves the alias to this version if it beats the holder by `margin` points of validation mAP."""
    if not math.isfinite(margin):
        raise ActspanError("--margin must be a number of mAP points.")
    parse_tious(tiou or protocol_named(protocol).default_tiou)
    dataset = Dataset(data)
    dataset.require_shards()
    with connected(tracking_uri or default_uri()) as client:
        place = Alias(client, name, alias)
        holder, candidate = place.holder(), str(place.version(str(version)).version)
        decision = Decision(name, alias, candidate, holder, False, "it already holds the alias")
        if candidate == holder:
            return decision
        try:
            contenders = [_contender(place, own) for own in (candidate, holder) if own]
            rows = _fair_rows(contenders, dataset, subset)
            scores = [_scored(own, dataset, rows, protocol, tiou) for own in contenders]
            decision = _decided(decision, scores, margin)
            if decision.moved:
                earlier = place.holders()
                outside = [holder] if holder and earlier[-1:] != [holder] else []  # It was set by hand.
                place.move(holder, [*earlier, *outside, candidate])
            else:
                place.require_held_by(holder)
        except ActspanError as error:
            place.record(candidate, {"moved": False, "holder": holder, "reason": str(error)[:1000]})
            raise
        worst = {
            name[:40]: round(change, 2)
            for name, change in list(decision.worse_classes.items())[:RECORDED_CLASSES]
        }
        details = {"worse_classes": worst, "margin": margin, "data_fingerprint": dataset.manifest.fingerprint}
        place.record(candidate, asdict(decision) | details)
    return decision


def rollback(name: str, *, alias: str = "champion", tracking_uri: str | None = None) -> Decision:
    """Gives the alias back to the version that held it before the last promotion."""
    with connected(tracking_uri or default_uri()) as client:
        place = Alias(client, name, alias)
        holder, holders = place.holder(), place.holders()
        if holders and holder != holders[-1]:
            raise ActspanError(
                f"{name}@{alias} was moved from version {holders[-1]} to {holder} outside actspan, so it is "
                "left there."
            )
        if len(holders) < 2:
            raise ActspanError(f"{name}@{alias} has no earlier holder to go back to.")
        place.version(holders[-2])
        place.move(holder, holders[:-1])
        decision = Decision(name, alias, holders[-2], holder, True, f"version {holder} was rolled back")
        for version in holders[-2:]:
            place.record(version, asdict(decision))
    return decision


def _contender(place: Alias, version: str) -> _Contender:
    with model_folder(f"models:/{place.model}/{version}", place.client.tracking_uri) as folder:
        return _Contender(version, place.version(version).tags, *load_model(folder), training_videos(folder))


def _fair_rows(contenders: list[_Contender], dataset: Dataset, subset: str | None) -> np.ndarray:
    """The validation videos, found as the candidate's training found them."""
    candidate = contenders[0]
    present = {name.casefold() for name in dataset.subsets}
    names = {
        role: name
        for role in ("train", "validation", "test")
        if (name := candidate.tags.get(f"data.{role}", "")).casefold() in present
    }
    if subset is not None:
        if subset.casefold() in ("test", names.get("test", "test").casefold()):
            raise ActspanError(
                f"{subset!r} is the test subset, which must choose nothing. Give validation data."
            )
        names = {"validation": subset}
    rows = validation_rows(dataset, DataConfig.model_validate(names))
    for own in contenders:
        if set(own.card.classes) != set(candidate.card.classes):
            odd = sorted(set(own.card.classes) ^ set(candidate.card.classes))
            raise ActspanError(
                f"The two versions have different classes: {listing(odd)}. Register another name."
            )
        own.card.require_fit(dataset.manifest.features, dataset.location)
        if len(seen := rows[np.isin(video_hashes(dataset, rows), own.trained_on).any(0)]):
            raise ActspanError(
                f"Version {own.version} trained on {len(seen)} of the validation videos, by id or by "
                f"features: {listing(dataset.ids(seen), 3)}. "
                "Give data, or a --subset, that neither version has seen."
            )
    if len(candidate.card.classes) > 1 and not set(candidate.card.classes) & set(dataset.manifest.classes):
        raise ActspanError(f"{dataset.location} has none of the classes {listing(candidate.card.classes)}.")
    return rows


def _scored(own: _Contender, dataset: Dataset, rows: np.ndarray, protocol: str, tiou: str | None) -> Scores:
    predictor = local_predictor(own.card, own.network)
    found = Detections(own.card.classes, predictor.detect_rows(dataset, rows, f"Version {own.version}"))
    truth = dataset.annotations(rows)
    if any(video.segments for video in truth.videos):
        return score(found, truth, protocol, tiou)
    return score_videos(found, truth)


def _decided(blank: Decision, scores: list[Scores], margin: float) -> Decision:
    versions = blank.candidate, blank.holder
    blank = replace(
        blank, summaries={str(version): own.headline for version, own in zip(versions, scores, strict=False)}
    )
    if len(scores) == 1:
        return replace(blank, moved=True, reason="it had no holder")
    new, old = scores
    difference, changes = new.average - old.average, (new.ap - old.ap).mean(1)
    moved = difference > margin
    return replace(
        blank,
        moved=moved,
        reason=f"version {blank.candidate} {'is' if moved else 'is not'} better by over {margin:g}",
        difference=difference,
        interval=paired_interval(new.comparison, old.comparison),
        worse_classes={
            new.classes[own]: float(changes[own]) for own in np.argsort(changes) if changes[own] < 0
        },
    )

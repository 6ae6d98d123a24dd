"""`actspan predict`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from actspan.console import note, progress
from actspan.datasets.dataset import Dataset, is_packed
from actspan.datasets.folders import video_folder
from actspan.datasets.layouts import feature_folder
from actspan.datasets.splits import subset_rows
from actspan.distributed.config import Precision
from actspan.errors import ActspanError, IncompleteError
from actspan.evaluation.class_scores import read_class_scores
from actspan.evaluation.detection_files import require_writable, write_detections
from actspan.evaluation.detections import ANY_ACTION, Detections
from actspan.models.card import ModelCard
from actspan.storage import Location
from actspan.workflows.extractors import unreadable_report
from actspan.workflows.inputs import read_proposals, require_coverage
from actspan.workflows.model_store import load_model, local_predictor, revealed_to, with_decoding
from actspan.workflows.sources import feature_source, video_source

PACKED, FEATURES, VIDEOS = "packed data", "feature files", "videos"
OPTIONS_FOR = {PACKED: {"subset"}, FEATURES: {"fps", "boxes", "frame-size"}, VIDEOS: {"boxes", "encoder"}}


def predict(
    model: Location,
    source: Location,
    *,
    subset: str | None = None,
    fps: float | None = None,
    boxes: Location | None = None,
    frame_size: str | None = None,
    encoder: Location | None = None,
    class_scores: Location | None = None,
    proposals: Sequence[Location] = (),
    overrides: Mapping[str, object] | None = None,
    precision: Precision = "auto",
    out: Location | None = None,
) -> Detections:
    """Detects actions in packed data, or in a video or feature file, or a folder of either.

    `subset` is for packed data. `fps` and `frame_size` are for feature files, which are otherwise taken to
    be like the model's training data. `encoder` is the model's own, if it has moved. `proposals` are files
    from an outside first stage, for P-MIL. `overrides` are `decode.*` keys of the model's recipe.
    If some videos cannot be read, `out` gets the others, and so does the `IncompleteError`'s `result`.
    """
    card, network = load_model(model)
    card = with_decoding(card, overrides or {})
    kind = _kind_of(source, card)
    options = {"subset": subset, "fps": fps, "boxes": boxes, "frame-size": frame_size, "encoder": encoder}
    if strays := [name for name, value in options.items() if value and name not in OPTIONS_FOR[kind]]:
        raise ActspanError(f"--{strays[0]} is not for {kind}.")
    if proposals and card.architecture.method != "pmil":
        raise ActspanError(f"--proposals is for P-MIL, and {model} is {card.architecture.method}.")
    outside = read_proposals(proposals, card.classes) if proposals else None
    predictor = replace(local_predictor(card, network, precision, outside), reveal=revealed_to(card))

    def prepared(videos: list[str]) -> Callable[[Detections], Detections]:
        if out is not None:
            require_writable(out, videos)
        require_coverage(outside, videos)
        return _labeller(card, videos, class_scores)

    faults: dict[str, str] = {}
    if kind == PACKED:
        dataset = Dataset(source)
        card.require_fit(dataset.manifest.features, str(source))
        dataset.require_shards()
        rows = np.arange(len(dataset)) if subset is None else subset_rows(dataset, subset)
        finish = prepared(dataset.ids(rows))
        found = predictor.detect_rows(dataset, rows, "Predicting")
    else:
        files = (
            video_source(card, video_folder(source), boxes, encoder)
            if kind == VIDEOS
            else feature_source(card, source, fps, boxes, frame_size)
        )
        finish, found, faults = prepared(files.videos), {}, files.faults
        with progress("Predicting", len(files.videos)) as advance:
            for sample in files.samples(lambda status: advance(0, status)):
                found |= predictor.detect([sample])
                advance()
    if faults and not found:
        raise ActspanError(unreadable_report(faults))
    detections = finish(Detections(card.classes, found, card.score_threshold))
    if out is not None:
        write_detections(detections, out)
    if faults:
        raise IncompleteError(unreadable_report(faults), detections)
    return detections


def _kind_of(source: Location, card: ModelCard) -> str:
    """A folder that holds both videos and features is read as the model's training data was."""
    if is_packed(source):
        return PACKED
    if not video_folder(source).videos:
        return FEATURES
    return VIDEOS if card.features.extraction or not feature_folder(source, "").videos else FEATURES


def _labeller(
    card: ModelCard, videos: Iterable[str], class_scores: Location | None
) -> Callable[[Detections], Detections]:
    if class_scores is not None:
        return read_class_scores(class_scores, videos, card.classes).fuse
    if card.classes == [ANY_ACTION]:
        note(
            f"This model finds when, not what: every label is {ANY_ACTION!r}. Name them with --class-scores."
        )
    return lambda detections: detections

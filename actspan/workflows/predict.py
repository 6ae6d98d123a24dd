"""`actspan predict`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np

from actspan import storage
from actspan.console import note, progress
from actspan.datasets.annotations import Video
from actspan.datasets.arrays import SUFFIXES
from actspan.datasets.boxes import parse_frame_size
from actspan.datasets.dataset import MANIFEST, PENDING_MANIFEST, Dataset
from actspan.datasets.features import FeatureFolder, SampleReader
from actspan.datasets.splits import subset_rows
from actspan.datasets.stream import ordered_map
from actspan.distributed.config import Precision
from actspan.distributed.hardware import compute_dtype, local_device
from actspan.distributed.inference import Predictor
from actspan.distributed.ranks import Ranks
from actspan.documents import validated
from actspan.errors import ActspanError
from actspan.evaluation.class_scores import read_class_scores
from actspan.evaluation.detections import Detections, require_known_suffix, write_detections
from actspan.evaluation.scores import ANY_ACTION
from actspan.models.card import ModelCard
from actspan.storage import Location
from actspan.temporal.sample import DEFAULT_STREAM, FeatureSpec, Sample
from actspan.temporal.timeline import Timing
from actspan.workflows.inputs import read_proposals, require_coverage
from actspan.workflows.model_store import detector_of, load_model, revealed_to, with_decoding
from actspan.workflows.pack import boxes_of


def predict(
    model: Location,
    source: Location,
    *,
    subset: str | None = None,
    fps: float | None = None,
    boxes: Location | None = None,
    frame_size: str | None = None,
    class_scores: Location | None = None,
    proposals: Sequence[Location] = (),
    overrides: Mapping[str, object] | None = None,
    precision: Precision = "fp32",
    out: Location | None = None,
) -> Detections:
    """Detects actions in packed data, a feature file or a folder of them.

    `subset` is for packed data. `fps`, `boxes` and `frame_size` are for feature files, which are
    otherwise taken to be like the model's training data. `proposals` are files from an outside first
    stage, for P-MIL. `overrides` are `decode.*` keys of the model's recipe.
    """
    if out is not None:
        require_known_suffix(out)
    is_packed = any(storage.exists(storage.join(source, name)) for name in (MANIFEST, PENDING_MANIFEST))
    if (fps or boxes or frame_size) if is_packed else subset:
        raise ActspanError(
            "--subset is for packed data; --fps, --boxes and --frame-size are for feature files."
        )
    card, network = load_model(model)
    card = with_decoding(card, overrides or {})
    if proposals and card.architecture.method != "pmil":
        raise ActspanError(f"--proposals is for P-MIL, and {model} is {card.architecture.method}.")
    outside = read_proposals(proposals, card.classes) if proposals else None
    ranks = Ranks(device=local_device())
    dtype = compute_dtype(precision, ranks.device)
    predictor = Predictor(
        detector_of(card, outside), network.to(ranks.device), ranks, dtype, revealed_to(card)
    )

    if is_packed:
        dataset = Dataset(source)
        card.require_fit(dataset.manifest.features, str(source))
        dataset.require_shards()
        rows = np.arange(len(dataset)) if subset is None else subset_rows(dataset, subset)
        require_coverage(outside, dataset.ids(rows))
        finish = _labeller(card, dataset.ids(rows), class_scores)
        found = predictor.detect_rows(dataset, rows, "Predicting")
    else:
        files = _feature_files(source, card.features)
        require_coverage(outside, list(files))
        finish = _labeller(card, files, class_scores)
        read = _file_reader(card, files, fps, boxes, frame_size)
        found = {}
        with progress("Predicting", len(files)) as advance:
            for sample in ordered_map(read, files):
                found |= predictor.detect([sample])
                advance()
    detections = finish(Detections(card.classes, found, card.score_threshold))
    if out is not None:
        write_detections(detections, out)
    return detections


def _labeller(
    card: ModelCard, videos: Iterable[str], class_scores: Location | None
) -> Callable[[Detections], Detections]:
    if class_scores is not None:
        return read_class_scores(class_scores, videos, card.classes).fuse
    if card.classes == [ANY_ACTION]:
        note(
            f"This model finds when, not what: every label is {ANY_ACTION!r}. Give --class-scores to name "
            "them."
        )
    return lambda detections: detections


def _feature_files(source: Location, expected: FeatureSpec) -> dict[str, dict[str, str]]:
    """Each video's file for each stream: from a subfolder per stream, or one file with all channels."""
    only_stream = next(iter(expected.streams)) if len(expected.streams) == 1 else DEFAULT_STREAM
    if not storage.is_folder(source):
        if not str(source).lower().endswith(SUFFIXES):
            raise ActspanError(f"{source} is not packed data, a .npy or .npz file, or a folder of them.")
        return {PurePosixPath(source).stem: {only_stream: str(source)}}
    locations = {stream: storage.join(source, stream) for stream in expected.streams}
    if not all(map(storage.is_folder, locations.values())):
        locations = {only_stream: str(source)}
    folders = {stream: FeatureFolder(location) for stream, location in locations.items()}
    files: dict[str, dict[str, str]] = {video: {} for folder in folders.values() for video in folder.videos}
    if not files:
        raise ActspanError(f"{source} is not packed data, and holds no .npy or .npz file.")
    for stream, folder in folders.items():
        for video, own in files.items():
            if (file := folder.find(video)) is None:
                raise ActspanError(f"{folder.location} has no file for video {video!r}.")
            own[stream] = file
    return files


def _file_reader(
    card: ModelCard,
    files: dict[str, dict[str, str]],
    fps: float | None,
    boxes: Location | None,
    frame_size: str | None,
) -> Callable[[str], Sample]:
    expected = card.features
    if expected.timing.span:
        raise ActspanError(
            "This model's snippets span each video, so it needs durations: pack the features first."
        )
    timing = expected.timing
    if timing.fps is None or fps is not None:
        timing = validated(Timing, timing.model_dump() | {"fps": fps or expected.video_fps}, "--fps")
    if timing.fps is None:
        raise ActspanError(
            "This model's training videos differed in frame rate. Give these features' with --fps."
        )
    if fps is None:
        note(f"Taking the features to be cut like the training data's: {timing}. Otherwise give --fps.")
    pixels = parse_frame_size(frame_size) if frame_size else expected.frame_size
    uses_boxes = card.architecture.method == "petal"
    reader = SampleReader(
        timing, boxes_of(list(files), boxes, pixels) if uses_boxes and boxes and pixels else None
    )

    def read(video: str) -> Sample:
        sample, subject_stream = reader.read(Video(video, fps=fps or expected.video_fps), files[video])
        widths = {stream: rows.shape[1] for stream, rows in sample.streams.items()}
        given = expected.model_copy(update={"streams": widths, "subject_stream": subject_stream})
        card.require_fit(given, " and ".join(files[video].values()))
        return sample

    return read

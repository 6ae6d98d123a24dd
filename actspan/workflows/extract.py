"""`actspan extract`."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from actspan import storage
from actspan.console import note, progress
from actspan.datasets.annotations import Annotations, Video
from actspan.datasets.boxes import read_boxes
from actspan.datasets.dataset import MANIFEST, PENDING_MANIFEST, Dataset
from actspan.datasets.folders import VIDEO_SUFFIXES, video_folder
from actspan.datasets.pieces import Pieces, piece_name
from actspan.datasets.readers import read_annotations
from actspan.datasets.stream import ordered_map
from actspan.datasets.writer import DatasetWriter
from actspan.distributed.config import Precision
from actspan.documents import read_document, write_document
from actspan.errors import ActspanError, listing
from actspan.schema import Versioned, first_difference
from actspan.storage import Location
from actspan.temporal.extraction import DEFAULT_DETECTOR, DEFAULT_ENCODER, RGB, Extraction
from actspan.temporal.sample import FeatureSpec
from actspan.temporal.timeline import Timing
from actspan.workflows.extractors import ExtractorSpec, PieceMaker, Task, unreadable_report
from actspan.workflows.inspect import DataSummary, inspect

SETTINGS = "settings.json"
NO_DETECTOR = "none"


class _Settings(Versioned):
    extraction: Extraction | None
    timing: Timing
    has_subjects: bool


def extract(
    videos: Location,
    out: Location,
    *,
    annotations: Location | None = None,
    encoder: Location = DEFAULT_ENCODER,
    detector: Location | None = None,
    boxes: Location | None = None,
    stride: int | None = None,
    window: int | None = None,
    fps: float | None = None,
    flow: bool = False,
    precision: Precision = "auto",
    skip_missing: bool = False,
    address: str | None = None,
    label_fps: float | None = None,
    tiers: Sequence[str] = (),
) -> DataSummary:
    """Turns a video, or a folder of them, into shards. The same call again continues where it stopped.

    `stride` and `window` are frames at `fps`; the encoder has defaults for all three. People come from
    `boxes`, or else from `detector`, which may be "none". `address` is a Ray cluster's.
    """
    if boxes is not None and detector is not None:
        raise ActspanError("Give --detector or --boxes, not both.")
    listed = read_annotations(annotations, label_fps, tiers) if annotations else None
    known, files = _find_videos(videos, listed, skip_missing)
    given = {} if boxes is None else read_boxes(boxes, list(files))
    detects = boxes is None and detector != NO_DETECTOR
    spec = ExtractorSpec(
        encoder=str(encoder),
        detector=str(detector or DEFAULT_DETECTOR) if detects else None,
        timing={"stride_frames": stride, "window_frames": window, "fps": fps},
        flow=flow,
        precision=precision,
    )
    pieces = Pieces(storage.absolute(out))
    marks = (
        storage.join(out, MANIFEST),
        storage.join(out, PENDING_MANIFEST),
        storage.join(pieces.folder, SETTINGS),
    )
    if not any(map(storage.exists, marks)):
        storage.require_unused(out)

    def task_of(video: str) -> Task:
        own = given.get(video)
        described = b"" if own is None else b"boxes" + own.frames.tobytes() + own.corners.tobytes()
        return Task(video, storage.absolute(files[video]), own, piece_name(video, files[video], described))

    tasks = {task.video: task for task in ordered_map(task_of, files)}
    with _maker(spec, pieces, address) as maker:
        extraction, timing = maker.describe()
        settings = _Settings(extraction=extraction, timing=timing, has_subjects=detects or boxes is not None)
        if storage.exists(storage.join(out, MANIFEST)):
            _require_same(Dataset(out), settings, known, tasks, skip_missing)
            storage.remove(pieces.folder)
            note(f"{out} has already been extracted.")
            return inspect(out)
        _start(pieces, settings)
        done = storage.sizes(pieces.folder)
        waiting = [task for task in tasks.values() if task.piece not in done]
        faults = _run(maker, waiting, len(tasks))

    if faults and (not skip_missing or len(faults) == len(tasks)):
        raise ActspanError(
            f"{unreadable_report(faults)}\nThe other {len(tasks) - len(faults)} are kept in {out}. Mend or "
            "remove these, or add --skip-missing, and run the command again."
        )
    if faults:
        note(f"{unreadable_report(faults)}\nSkipped, and left out of the truth.")
    tasks = {video: task for video, task in tasks.items() if task.file not in faults}
    _pack(pieces, settings, replace(known, videos=[v for v in known.videos if v.id in tasks]), tasks)
    return inspect(out)


def _find_videos(
    videos: Location, listed: Annotations | None, skip_missing: bool
) -> tuple[Annotations, dict[str, str]]:
    folder = video_folder(videos)
    if not folder.videos:
        raise ActspanError(f"{videos} holds no video: no name ends in {', '.join(VIDEO_SUFFIXES)}.")
    known = listed or Annotations([], list(map(Video, folder.videos)))
    files = folder.find_all([video.id for video in known.videos], "video file", skip_missing)
    if unlisted := len(folder.videos) - len(set(files.values())):
        note(f"{unlisted} video(s) in {videos} are not in {known.source}, and are not extracted.")
    found = sorted((video for video in known.videos if video.id in files), key=lambda video: video.id)
    return replace(known, videos=found), {video.id: files[video.id] for video in found}


def _maker(spec: ExtractorSpec, pieces: Pieces, address: str | None) -> PieceMaker:
    if address is None:
        return PieceMaker(spec, pieces)
    from actspan.workflows.extract_cluster import ClusterPieceMaker

    return ClusterPieceMaker(spec, pieces, address)


def _start(pieces: Pieces, settings: _Settings) -> None:
    location = storage.join(pieces.folder, SETTINGS)
    has_work = any(name.endswith(".piece") for name in storage.sizes(pieces.folder))
    if has_work and (difference := first_difference(read_document(_Settings, location), settings)):
        raise _refusal(pieces.out, difference)
    write_document(location, settings)


def _run(maker: PieceMaker, waiting: list[Task], total: int) -> dict[str, str]:
    """Returns why each unreadable file is so."""
    if len(waiting) < total:
        note(f"{total - len(waiting)} of {total} videos were extracted earlier.")
    faults = {}
    with progress("Extracting", total, total - len(waiting)) as advance:
        for task, fault in maker.make_all(waiting, lambda status: advance(0, status)):
            if fault:
                faults[task.file] = fault
            advance()
    return faults


def _pack(pieces: Pieces, settings: _Settings, known: Annotations, tasks: dict[str, Task]) -> None:
    first = pieces.load(tasks[known.videos[0].id].piece)
    features = FeatureSpec(
        streams={stream: rows.shape[1] for stream, rows in first.streams.items()},
        timing=settings.timing,
        snippet_seconds=first.timeline.step_seconds,
        subject_stream=RGB if settings.has_subjects else None,
        extraction=settings.extraction,
    )
    for name in storage.sizes(pieces.out):  # Left by an attempt that may have had other videos or labels.
        if DatasetWriter.owns(name):
            storage.remove(storage.join(pieces.out, name))
    DatasetWriter(
        known, lambda video: pieces.load(tasks[video.id].piece), features, sources=_digest(tasks.values())
    ).write(pieces.out)
    storage.remove(pieces.folder)


def _require_same(
    dataset: Dataset, settings: _Settings, known: Annotations, tasks: dict[str, Task], skip_missing: bool
) -> None:
    features, stored = dataset.manifest.features, dataset.annotations()
    before = _Settings(
        extraction=features.extraction, timing=features.timing, has_subjects=bool(features.subject_stream)
    )
    if difference := first_difference(before, settings):
        raise _refusal(dataset.location, difference)
    ids = [video.id for video in stored.videos]
    if others := sorted(set(ids) - tasks.keys() if skip_missing else set(ids) ^ tasks.keys()):
        raise _refusal(dataset.location, f"the videos differ by {listing(others, 3)}")
    if dataset.manifest.sources != _digest(tasks[video] for video in ids):
        raise _refusal(dataset.location, "a video's file or boxes have changed")

    def described(video: Video, classes: list[str]) -> object:
        segments = video.segments and (video.segments.bounds.tolist(), video.segments.labels.tolist())
        return video.subset, video.labels, segments or None, classes

    now = {video.id: described(video, known.classes) for video in known.videos}
    if changed := [video.id for video in stored.videos if described(video, stored.classes) != now[video.id]]:
        raise ActspanError(
            f"{dataset.location} holds these videos with other annotations, for {listing(changed, 3)}. Reuse "
            f"its features with: actspan pack ANNOTATIONS --features {dataset.location} --out NEW"
        )


def _digest(tasks: Iterable[Task]) -> str:
    return hashlib.sha256(" ".join(task.piece for task in tasks).encode()).hexdigest()


def _refusal(out: str, difference: str) -> ActspanError:
    return ActspanError(f"{out} was extracted otherwise: {difference}. Choose another --out, or delete it.")

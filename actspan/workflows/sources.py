"""What `predict` reads besides packed data: feature files and videos, made into samples as in training."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from actspan import storage
from actspan.console import note
from actspan.datasets.annotations import Video
from actspan.datasets.boxes import in_frame, parse_frame_size, read_boxes
from actspan.datasets.features import SampleReader
from actspan.datasets.folders import Folder
from actspan.datasets.layouts import StoredArray, feature_folder
from actspan.datasets.stream import ordered_map
from actspan.documents import validated
from actspan.errors import ActspanError, UnreadableVideoError
from actspan.models.card import ModelCard
from actspan.storage import Location
from actspan.temporal.extraction import DEFAULT_DETECTOR
from actspan.temporal.sample import DEFAULT_STREAM, FeatureSpec, Sample
from actspan.temporal.timeline import Timing
from actspan.workflows.extractors import ExtractorSpec


@dataclass(frozen=True)
class Source:
    videos: list[str]
    samples: Callable[[Callable[[str], None]], Iterator[Sample]]  # takes a way to show its progress
    faults: dict[str, str] = field(default_factory=dict)  # why each unreadable file is so, once read


def video_source(
    card: ModelCard, folder: Folder[str], boxes: Location | None, encoder: Location | None
) -> Source:
    expected = card.features
    if expected.extraction is None:
        raise ActspanError(
            "This model was trained on feature files, so it does not know how to read a video. Give it "
            "features made in the same way, or train on data from `actspan extract`."
        )
    files = folder.find_all(folder.videos, "video file", skip_missing=False)
    needs_people = card.architecture.method == "petal"
    given = read_boxes(boxes, list(files)) if needs_people and boxes else {}
    spec = ExtractorSpec(
        encoder=str(encoder or expected.extraction.encoder),
        detector=(expected.extraction.detector or DEFAULT_DETECTOR) if needs_people and not given else None,
        timing=expected.timing.model_dump(exclude={"span"}),
        flow=expected.extraction.flow,
        precision="auto",
    )
    faults: dict[str, str] = {}

    def samples(show: Callable[[str], None]) -> Iterator[Sample]:
        extractor = spec.load()
        card.require_fit(expected.model_copy(update={"extraction": extractor.settings}), str(folder.location))
        for video, file in files.items():
            try:
                yield extractor.extract(video, file, given.get(video), show)
            except UnreadableVideoError as error:
                faults[file] = str(error)

    return Source(list(files), samples, faults)


def feature_source(
    card: ModelCard, location: Location, fps: float | None, boxes: Location | None, frame_size: str | None
) -> Source:
    expected = card.features
    files = _feature_files(location, expected)
    timing = _timing(expected, fps)
    fractions = None
    if card.architecture.method == "petal" and boxes:
        if not (pixels := parse_frame_size(frame_size) if frame_size else expected.frame_size):
            raise ActspanError("Give the frame that the boxes refer to, with --frame-size.")
        fractions = {video: in_frame(own, pixels) for video, own in read_boxes(boxes, list(files)).items()}
    reader = SampleReader(timing, fractions)

    def read(video: str) -> Sample:
        sample, subject_stream = reader.read(Video(video, fps=fps or expected.video_fps), files[video])
        widths = {stream: rows.shape[1] for stream, rows in sample.streams.items()}
        given = expected.model_copy(update={"streams": widths, "subject_stream": subject_stream})
        card.require_fit(given, " and ".join(map(str, files[video].values())))
        return sample

    return Source(list(files), lambda _: ordered_map(read, files))


def _timing(expected: FeatureSpec, fps: float | None) -> Timing:
    timing = expected.timing
    if timing.span:
        raise ActspanError(
            "This model's snippets span each video, so it needs durations: pack the features first."
        )
    if timing.fps is None or fps is not None:
        timing = validated(Timing, timing.model_dump() | {"fps": fps or expected.video_fps}, "--fps")
    if timing.fps is None:
        raise ActspanError(
            "This model's training videos differed in frame rate. Give these features' with --fps."
        )
    if fps is None:
        note(f"Taking the features to be cut like the training data's: {timing}. Otherwise give --fps.")
    return timing


def _feature_files(source: Location, expected: FeatureSpec) -> dict[str, dict[str, StoredArray]]:
    """Each video's file for each stream: from a subfolder per stream, or one file with all channels."""
    locations = {stream: storage.join(source, stream) for stream in expected.streams}
    if not all(map(storage.is_folder, locations.values())):
        locations = {next(iter(locations)) if len(locations) == 1 else DEFAULT_STREAM: str(source)}
    folders = {stream: feature_folder(location, stream) for stream, location in locations.items()}
    files: dict[str, dict[str, StoredArray]] = {
        video: {} for folder in folders.values() for video in folder.videos
    }
    if not files:
        raise ActspanError(f"{source} is not packed data, a video, a feature file, or a folder of either.")
    for stream, folder in folders.items():
        for video, own in files.items():
            if (file := folder.find(video)) is None:
                raise ActspanError(f"{folder.location} has no file for video {video!r}.")
            own[stream] = file
    return files

"""`actspan pack`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from actspan import storage
from actspan.datasets.annotations import Annotations, Video
from actspan.datasets.boxes import in_frame, parse_frame_size, read_boxes
from actspan.datasets.dataset import Dataset, is_packed
from actspan.datasets.features import STREAM_NAME, SampleReader
from actspan.datasets.folders import Folder
from actspan.datasets.layouts import Layout, Release, StoredArray, feature_folder, layout_named
from actspan.datasets.readers import read_annotations
from actspan.datasets.shards import SUBJECT_MEMBERS
from actspan.datasets.writer import SHARD_BYTES, DatasetWriter
from actspan.documents import validated
from actspan.errors import ActspanError, listing
from actspan.storage import Location
from actspan.temporal.sample import FeatureSpec, Sample
from actspan.temporal.timeline import Timing
from actspan.workflows.inspect import DataSummary, inspect


class _Source(NamedTuple):
    known: Annotations  # of the videos that have features
    read_sample: Callable[[Video], Sample]
    features: FeatureSpec


def pack(
    annotations: Location,
    features: Location | Mapping[str, Location],
    out: Location,
    *,
    stride: float | None = None,
    window: float | None = None,
    fps: float | None = None,
    span: bool = False,
    layout: str | None = None,
    boxes: Location | None = None,
    frame_size: str | None = None,
    skip_missing: bool = False,
    shard_mib: float = SHARD_BYTES >> 20,
    label_fps: float | None = None,
    tiers: Sequence[str] = (),
) -> DataSummary:
    """Packs each annotated video's features into shards. `stride` and `window` are in frames.

    `features` is one folder, or a folder for each named stream, or packed data to label anew. `layout`
    names a public release. `frame_size`, such as "320x240", is the frame in whose pixels `boxes` are given.
    """
    if (boxes is None) != (frame_size is None):
        raise ActspanError("--boxes and --frame-size go together.")
    known = read_annotations(annotations, label_fps, tiers)
    if not isinstance(features, Mapping) and storage.is_folder(features) and is_packed(features):
        if any((stride, window, fps, span, layout, boxes)):
            raise ActspanError(f"{features} is packed data, whose timing and boxes stay as they are.")
        source = _packed_source(known, Dataset(features), skip_missing)
    else:
        if layout and (span or isinstance(features, Mapping)):
            raise ActspanError("--layout takes one unnamed --features, and no --span.")
        preset = layout_named(layout) if layout else Layout()
        given = {"stride_frames": stride, "window_frames": window, "fps": fps}
        settings = {key: getattr(preset, key) if value is None else value for key, value in given.items()}
        timing = validated(Timing, settings | {"span": span}, "The features' timing")
        release = _named_streams(features) if isinstance(features, Mapping) else preset.open(features, known)
        source = _file_source(known, release, timing, boxes, frame_size, skip_missing)
    DatasetWriter(*source, int(shard_mib * 2**20)).write(out)
    return inspect(out)


def _packed_source(known: Annotations, dataset: Dataset, skip_missing: bool) -> _Source:
    stored = Folder(
        dataset.location, [(video, row) for row, video in enumerate(dataset.ids(range(len(dataset))))]
    )
    rows = stored.find_all([video.id for video in known.videos], "features", skip_missing)
    return _Source(_among(known, rows), lambda video: dataset.read(rows[video.id]), dataset.manifest.features)


def _named_streams(streams: Mapping[str, Location]) -> Release:
    if not streams:
        raise ActspanError("Give at least one folder of features.")
    for stream in streams:
        if not STREAM_NAME.fullmatch(stream) or stream in SUBJECT_MEMBERS:
            raise ActspanError(
                f"A stream cannot be called {stream!r}. Use up to 40 lower-case letters, digits, '_' and "
                f"'-', starting with a letter, and none of {listing(SUBJECT_MEMBERS)}."
            )
    return Release({stream: feature_folder(location, stream) for stream, location in streams.items()})


def _file_source(
    known: Annotations,
    release: Release,
    timing: Timing,
    boxes: Location | None,
    frame_size: str | None,
    skip_missing: bool,
) -> _Source:
    files: dict[str, dict[str, StoredArray]] = {video.id: {} for video in known.videos}
    for stream, folder in release.streams.items():
        found = folder.find_all(list(files), "feature file", skip_missing)
        files = {video: files[video] | {stream: file} for video, file in found.items()}
    known = _among(known, files)
    if rate_files := release.rates:
        known = replace(
            known, videos=[_with_rate(video, rate_files.find(video.id)) for video in known.videos]
        )
    pixels, fractions = None if frame_size is None else parse_frame_size(frame_size), None
    if boxes is not None and pixels is not None:
        fractions = {video: in_frame(own, pixels) for video, own in read_boxes(boxes, list(files)).items()}
    reader = SampleReader(timing, fractions)

    first, subject_stream = reader.read(known.videos[0], files[known.videos[0].id])
    rates = {video.fps for video in known.videos}
    spec = FeatureSpec(
        streams={stream: rows.shape[1] for stream, rows in first.streams.items()},
        timing=timing,
        snippet_seconds=first.timeline.step_seconds,
        video_fps=rates.pop() if len(rates) == 1 else None,
        subject_stream=subject_stream,
        frame_size=pixels,
    )

    def read_sample(video: Video) -> Sample:
        sample, own_subject_stream = reader.read(video, files[video.id])
        for stream, rows in sample.streams.items():
            if rows.shape[1] != spec.streams[stream]:
                raise ActspanError(
                    f"{files[video.id][stream]} has width {rows.shape[1]}, but "
                    f"{files[first.video][stream]} has "
                    f"{spec.streams[stream]}. A stream's features must all have one width, on the last axis."
                )
        if own_subject_stream != subject_stream:
            raise ActspanError(
                f"Videos {first.video!r} and {video.id!r} have their maps in different streams."
            )
        return sample

    return _Source(known, read_sample, spec)


def _among(known: Annotations, found: Mapping[str, object]) -> Annotations:
    videos = sorted((video for video in known.videos if video.id in found), key=lambda video: video.id)
    return replace(known, videos=videos)


def _with_rate(video: Video, file: StoredArray | None) -> Video:
    if file is None:
        return video
    rate = file.read()
    if rate.size != 1 or not 0 < rate.item() < 1e6:
        raise ActspanError(f"{file} does not hold one frame rate.")
    return replace(video, fps=float(rate.item()))

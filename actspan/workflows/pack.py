"""`actspan pack`."""

from collections.abc import Mapping
from dataclasses import replace

from actspan.console import note
from actspan.datasets.annotations import Annotations, Video, read_annotations
from actspan.datasets.arrays import SUFFIXES
from actspan.datasets.boxes import in_frame, parse_frame_size, read_boxes
from actspan.datasets.features import STREAM_NAME, SampleReader
from actspan.datasets.folders import Folder
from actspan.datasets.shards import SUBJECT_MEMBERS
from actspan.datasets.writer import SHARD_BYTES, DatasetWriter
from actspan.documents import validated
from actspan.errors import ActspanError, listing
from actspan.storage import Location
from actspan.temporal.sample import DEFAULT_STREAM, FeatureSpec, Sample
from actspan.temporal.timeline import Timing
from actspan.workflows.inspect import DataSummary, inspect


def pack(
    annotations: Location,
    features: Location | Mapping[str, Location],
    out: Location,
    *,
    stride: float | None = None,
    window: float | None = None,
    fps: float | None = None,
    span: bool = False,
    boxes: Location | None = None,
    frame_size: str | None = None,
    skip_missing: bool = False,
    shard_mib: float = SHARD_BYTES >> 20,
) -> DataSummary:
    """Packs each annotated video's features into shards. `stride` and `window` are in frames.

    `features` is one folder, or a folder for each named stream. `frame_size`, such as "320x240", is
    the frame in whose pixels `boxes` are given.
    """
    settings = {"stride_frames": stride, "window_frames": window, "fps": fps, "span": span}
    timing = validated(Timing, settings, "The features' timing")
    if (boxes is None) != (frame_size is None):
        raise ActspanError("--boxes and --frame-size go together.")
    pixels = None if frame_size is None else parse_frame_size(frame_size)
    known = read_annotations(annotations)
    files = _find_files(
        known, features if isinstance(features, Mapping) else {DEFAULT_STREAM: features}, skip_missing
    )
    known = replace(
        known, videos=sorted((v for v in known.videos if v.id in files), key=lambda video: video.id)
    )
    fractions = None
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

    DatasetWriter(known, read_sample, spec, int(shard_mib * 2**20)).write(out)
    if oddities := known.oddities():
        note(f"Kept as given: {'; '.join(oddities)}.")
    return inspect(out)


def _find_files(
    known: Annotations, streams: Mapping[str, Location], skip_missing: bool
) -> dict[str, dict[str, str]]:
    """Each video's file for each stream."""
    if not streams:
        raise ActspanError("Give at least one folder of features.")
    files: dict[str, dict[str, str]] = {video.id: {} for video in known.videos}
    for stream, location in streams.items():
        if not STREAM_NAME.fullmatch(stream) or stream in SUBJECT_MEMBERS:
            raise ActspanError(
                f"A stream cannot be called {stream!r}. Use up to 40 lower-case letters, digits, '_' and "
                "'-', "
                f"starting with a letter, and none of {listing(SUBJECT_MEMBERS)}."
            )
        found = Folder(location, SUFFIXES).find_all(list(files), ".npy or .npz file", skip_missing)
        files = {video: files[video] | {stream: file} for video, file in found.items()}
    return files

"""What is known of each video, whichever kind of file said it."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator, FiniteFloat, StringConstraints

from actspan.errors import ActspanError, listing
from actspan.storage import Location
from actspan.temporal.segments import Segments, join_segments

# THUMOS14's label for spans that its annotators could not decide. It is not a class.
AMBIGUOUS_LABEL = "Ambiguous"
NO_SUBSET = "unassigned"
ROUNDING_SECONDS = 0.1


def _ordered(span: tuple[float, float]) -> tuple[float, float]:
    if span[1] < span[0]:
        raise ValueError(f"{list(span)} ends before it starts")
    return span


Span = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_ordered)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


@dataclass(frozen=True)
class Video:
    id: str
    subset: str = NO_SUBSET
    duration_seconds: float | None = None
    fps: float | None = None
    segments: Segments | None = None  # None: not annotated in time. Empty: it has no action.
    labels: list[int] | None = None  # the classes that it contains; None if unknown
    ambiguous: list[list[float]] | None = None  # [start, end] in seconds
    places: Sequence[str] = ()  # where each segment was read, for messages


@dataclass(frozen=True)
class Annotations:
    classes: list[str]
    videos: list[Video]
    source: str = "The annotations"

    def require_seconds(self) -> None:
        segments, owners, durations = self._timed()
        starts, ends = segments.bounds.T
        beyond = np.flatnonzero((starts >= durations) | (ends > 2 * durations))
        if len(beyond) > len(segments) / 2:
            first, video = beyond[0], self.videos[owners[beyond[0]]]
            place = (
                f", {video.places[first - np.searchsorted(owners, owners[first])]}" if video.places else ""
            )
            raise ActspanError(
                f"{self.source}{place}: {starts[first]:g} to {ends[first]:g} is beyond the "
                f"{durations[first]:g} s of video {video.id!r}, as most segments are. "
                "Times must be in seconds, not frames or milliseconds."
            )

    def oddities(self) -> list[str]:
        """A note of the segments that are kept as given, but are probably mistakes."""
        segments, owners, durations = self._timed()
        starts, ends = segments.bounds.T
        distinct = np.unique(np.column_stack([owners, segments.labels, segments.bounds]), axis=0)
        counts = {
            "repeat another": len(segments) - len(distinct),
            "have no length": (starts == ends).sum(),
            "start before 0": (starts < 0).sum(),
            "run past their video's end": (
                (starts < durations) & (ends > durations + ROUNDING_SECONDS)
            ).sum(),
            "start after their video ends": (starts >= durations).sum(),
        }
        found = [f"{count} segments {kind}" for kind, count in counts.items() if count]
        return [f"Kept as given: {'; '.join(found)}."] if found else []

    def _timed(self) -> tuple[Segments, np.ndarray, np.ndarray]:
        """Every segment, its video's place, and that video's duration, which is infinite if unknown."""
        owners = np.repeat(np.arange(len(self.videos)), [len(video.segments or ()) for video in self.videos])
        durations = np.array([video.duration_seconds or np.inf for video in self.videos])
        return (
            join_segments([video.segments for video in self.videos if video.segments]),
            owners,
            durations[owners],
        )


class Action(NamedTuple):
    label: str
    start_seconds: float
    end_seconds: float
    place: str  # in its file


@dataclass
class Entry:
    """What a reader has found of one video."""

    subset: str = NO_SUBSET
    duration_seconds: float | None = None
    fps: float | None = None
    actions: list[Action] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # without times
    is_annotated: bool = True  # Then no action and no label mean that it has none.


class Entries(NamedTuple):
    """What each reader returns."""

    videos: dict[str, Entry]
    label_ids: Mapping[str, int] = {}  # Released checkpoints order their classes by these.


def assembled(entries: Entries, source: Location) -> Annotations:
    if not entries.videos:
        raise ActspanError(f"{source} lists no videos.")
    classes = _classes(entries, source)
    index_of = {name: index for index, name in enumerate(classes)}
    videos = []
    for video, entry in entries.videos.items():
        for label, start, end, place in entry.actions:
            if end < start:
                raise ActspanError(
                    f"{source}, {place}: {label!r} ends before it starts, at {end:g} and {start:g}."
                )
        actions = [action for action in entry.actions if action.label != AMBIGUOUS_LABEL]
        ambiguous = [list(span[1:3]) for span in entry.actions if span.label == AMBIGUOUS_LABEL]
        names = {action.label for action in actions} | set(entry.labels)
        labels = sorted(index_of[name] for name in names - {AMBIGUOUS_LABEL})
        # Labels without a segment say that there are actions, but not when.
        timed = bool(actions) or (not labels and entry.is_annotated)
        segments = Segments.of(
            [action[1:3] for action in actions], [index_of[action.label] for action in actions]
        )
        videos.append(
            Video(
                video,
                entry.subset,
                entry.duration_seconds,
                entry.fps,
                segments if timed else None,
                labels if timed or labels else None,
                ambiguous or None,
                [action.place for action in actions],
            )
        )
    known = Annotations(classes, videos, str(source))
    known.require_seconds()
    return known


def _classes(entries: Entries, source: Location) -> list[str]:
    names = {action.label for entry in entries.videos.values() for action in entry.actions}
    names = names.union(*(entry.labels for entry in entries.videos.values())) - {AMBIGUOUS_LABEL}
    ids = entries.label_ids
    classes = sorted(names, key=lambda name: (name not in ids, ids.get(name, 0), name))
    keys = [unicodedata.normalize("NFC", name).casefold() for name in classes]
    spellings = Counter(keys)
    if alike := [name for name, key in zip(classes, keys, strict=True) if spellings[key] > 1]:
        raise ActspanError(
            f"{source}: the labels {listing(alike)} differ only in case or encoding. Spell each one way."
        )
    return classes

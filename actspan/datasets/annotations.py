"""What is known of each video, and ActivityNet's JSON form of it."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    StringConstraints,
    model_validator,
)

from actspan.documents import read_json, validated
from actspan.errors import ActspanError, listing
from actspan.storage import Location
from actspan.temporal.segments import Segments

# THUMOS14's label for spans that its annotators could not decide. It is not a class.
AMBIGUOUS_LABEL = "Ambiguous"
NO_SUBSET = "unassigned"


@dataclass(frozen=True)
class Video:
    id: str
    subset: str = NO_SUBSET
    duration_seconds: float | None = None
    fps: float | None = None
    segments: Segments | None = None  # None: not annotated in time. Empty: it has no action.
    labels: list[int] | None = None  # the classes that it contains; None if unknown
    ambiguous: list[list[float]] | None = None  # [start, end] in seconds

    @property
    def late_segments(self) -> int:
        if not self.segments or self.duration_seconds is None:
            return 0
        return int((self.segments.bounds[:, 0] >= self.duration_seconds).sum())


@dataclass(frozen=True)
class Annotations:
    classes: list[str]
    videos: list[Video]

    def require_seconds(self, source: Location) -> None:
        late = [video.id for video in self.videos for _ in range(video.late_segments)]
        if len(late) > sum(len(video.segments or ()) for video in self.videos) / 2:
            raise ActspanError(
                f"{source}: most segments start after their video ends, first in {late[0]!r}. "
                "Times must be in seconds, not frames or milliseconds."
            )

    def oddities(self) -> list[str]:
        """Segments that are kept as given, but are probably mistakes."""
        counts: Counter[str] = Counter()
        for video in self.videos:
            if segments := video.segments:
                distinct = set(zip(*segments.bounds.T, segments.labels, strict=True))
                counts["repeat another"] += len(segments) - len(distinct)
                counts["have no length"] += int((segments.lengths == 0).sum())
                counts["start after their video ends"] += video.late_segments
        return [f"{count} segments {kind}" for kind, count in counts.items() if count]


def _ordered(span: tuple[float, float]) -> tuple[float, float]:
    if span[1] < span[0]:
        raise ValueError(f"{list(span)} ends before it starts")
    return span


Span = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_ordered)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Lenient(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _any_letter_case(cls, entry: object) -> object:
        return (
            {key.strip().lower(): value for key, value in entry.items()} if isinstance(entry, dict) else entry
        )


class _Action(_Lenient):
    label: Name
    segment: Span
    label_id: int | None = None


class _Entry(_Lenient):
    subset: Name = NO_SUBSET
    duration: float | None = Field(None, gt=0)
    fps: float | None = Field(None, gt=0)
    annotations: list[_Action] | None = None
    labels: list[Name] | None = None


def read_annotations(location: Location) -> Annotations:
    content = read_json(location)
    if not isinstance(content, dict) or not content.get("database"):
        raise ActspanError(
            f"{location} lists no videos. Annotations look like "
            '{"database": {"VIDEO": {"subset": "train", '
            '"duration": 12.5, "fps": 30, "annotations": [{"label": "run", "segment": [1.0, 3.5]}]}}}.'
        )
    entries = validated(dict[str, _Entry], content["database"], location)
    classes = _classes(list(entries.values()))
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        raise ActspanError(
            f"{location}: the labels {listing(alike)} differ only in case. Spell each one way."
        )
    index_of = {name: index for index, name in enumerate(classes)}
    videos = []
    for video, entry in entries.items():
        actions = [action for action in entry.annotations or [] if action.label != AMBIGUOUS_LABEL]
        ambiguous = [list(span.segment) for span in entry.annotations or [] if span.label == AMBIGUOUS_LABEL]
        names = {action.label for action in actions} | set(entry.labels or [])
        labels = sorted(index_of[name] for name in names - {AMBIGUOUS_LABEL})
        # Labels without a segment say that there are actions, but not when.
        timed = bool(actions) or (not labels and (entry.annotations is not None or entry.labels is not None))
        segments = Segments.of([action.segment for action in actions], [index_of[a.label] for a in actions])
        videos.append(
            Video(
                video,
                entry.subset,
                entry.duration,
                entry.fps,
                segments if timed else None,
                labels if timed or labels else None,
                ambiguous or None,
            )
        )
    known = Annotations(classes, videos)
    known.require_seconds(location)
    return known


def _classes(entries: list[_Entry]) -> list[str]:
    """In the order of their `label_id`s, which released checkpoints follow, and otherwise by name."""
    ids = {label: None for entry in entries for label in entry.labels or []} | {
        action.label: action.label_id for entry in entries for action in entry.annotations or []
    }
    ids.pop(AMBIGUOUS_LABEL, None)
    return sorted(ids, key=lambda name: (ids[name] is None, ids[name] or 0, name))

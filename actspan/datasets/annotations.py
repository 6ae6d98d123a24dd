"""What is known of each video, and ActivityNet's JSON form of it."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from actspan.documents import read_json, validated
from actspan.errors import ActspanError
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


@dataclass(frozen=True)
class Annotations:
    classes: list[str]
    videos: list[Video]

    def oddities(self) -> list[str]:
        """Segments that are kept as given, but are probably mistakes."""
        counts: Counter[str] = Counter()
        for video in self.videos:
            if segments := video.segments:
                distinct = set(zip(*segments.bounds.T, segments.labels, strict=True))
                counts["repeat another"] += len(segments) - len(distinct)
                counts["have no length"] += int((segments.lengths == 0).sum())
                if video.duration_seconds is not None:
                    late = segments.bounds[:, 0] >= video.duration_seconds
                    counts["start after their video ends"] += int(late.sum())
        return [f"{count} segments {kind}" for kind, count in counts.items() if count]


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Lenient(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class LabelledSpan(_Lenient):
    label: Name
    segment: tuple[float, float]

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.segment[1] < self.segment[0]:
            raise ValueError(f"the segment {list(self.segment)} ends before it starts")
        return self


class _Action(LabelledSpan):
    label_id: int | None = None


class _Entry(_Lenient):
    subset: Name = NO_SUBSET
    duration: float | None = Field(None, gt=0, validation_alias=AliasChoices("duration", "duration_second"))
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
    return Annotations(classes, videos)


def _classes(entries: list[_Entry]) -> list[str]:
    """In the order of their `label_id`s, which released checkpoints follow, and otherwise by name."""
    ids = {label: None for entry in entries for label in entry.labels or []} | {
        action.label: action.label_id for entry in entries for action in entry.annotations or []
    }
    ids.pop(AMBIGUOUS_LABEL, None)
    return sorted(ids, key=lambda name: (ids[name] is None, ids[name] or 0, name))

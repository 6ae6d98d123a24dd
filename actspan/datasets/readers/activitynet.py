"""ActivityNet's JSON, and its dialects in ActionFormer, OpenTAD, BaSNet and BSN."""

from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from actspan import storage
from actspan.datasets.annotations import NO_SUBSET, Action, Entries, Entry, Name, Span
from actspan.datasets.tables import read_table
from actspan.documents import validated
from actspan.errors import ActspanError
from actspan.storage import Location

BSN_SUBSETS = "video_info_new.csv"
WITHHELD_SUBSET = "testing"  # ActivityNet lists these videos with no segments, though they have actions.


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


class _Video(_Lenient):
    subset: Name = NO_SUBSET
    duration: PositiveFloat | None = Field(None, validation_alias=AliasChoices("duration", "duration_second"))
    frame: PositiveFloat | None = Field(None, validation_alias=AliasChoices("frame", "duration_frame"))
    fps: PositiveFloat | None = None
    annotations: list[_Action] | None = None
    labels: list[Name] | None = None


def read(content: Any, location: Location) -> Entries:
    content = content if isinstance(content, dict) else {}
    is_bsn = any(isinstance(entry, dict) and "duration_second" in entry for entry in content.values())
    if not (is_bsn or content.get("database")):
        raise ActspanError(
            f"{location} lists no videos. Annotations look like "
            '{"database": {"VIDEO": {"subset": "train", '
            '"duration": 12.5, "fps": 30, "annotations": [{"label": "run", "segment": [1.0, 3.5]}]}}}.'
        )
    videos = validated(dict[str, _Video], content if is_bsn else content["database"], location)
    subsets = _bsn_subsets(location) if is_bsn else {}
    entries = {name: _entry(name, video, subsets.get(name, video.subset)) for name, video in videos.items()}
    withheld = [entry for entry in entries.values() if entry.subset == WITHHELD_SUBSET]
    if not any(entry.actions or entry.labels for entry in withheld):
        for entry in withheld:
            entry.is_annotated = False
    actions = (action for video in videos.values() for action in video.annotations or ())
    return Entries(
        entries, {action.label: action.label_id for action in actions if action.label_id is not None}
    )


def _entry(name: str, video: _Video, subset: str) -> Entry:
    return Entry(
        subset,
        video.duration,
        video.fps or (video.frame / video.duration if video.frame and video.duration else None),
        [
            Action(action.label, *action.segment, f"{name}.annotations.{number}")
            for number, action in enumerate(video.annotations or ())
        ],
        video.labels or [],
        is_annotated=video.annotations is not None or video.labels is not None,
    )


def _bsn_subsets(location: Location) -> dict[str, str]:
    beside = storage.join(storage.absolute(location).rpartition("/")[0], BSN_SUBSETS)
    if not storage.exists(beside):
        return {}
    table = read_table(beside, [("video", "subset")])
    return dict(zip(table.texts("video"), table.texts("subset"), strict=True))

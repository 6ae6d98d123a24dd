"""Label Studio's JSON export: TimelineLabels give segments, and Choices video-level labels."""

import math
import re
from typing import Any
from urllib.parse import parse_qs, unquote

from pydantic import BaseModel, ConfigDict, Field

from actspan.console import note
from actspan.datasets.annotations import NO_SUBSET, Action, Entries, Entry, Name
from actspan.datasets.folders import VIDEO_SUFFIXES, video_named_by
from actspan.documents import validated
from actspan.errors import ActspanError
from actspan.storage import Location

UPLOAD_PREFIX = re.compile(r"(upload/\d+/)[0-9a-f]{8}-")


class _Frames(BaseModel):
    """From 1, with both ends included."""

    model_config = ConfigDict(allow_inf_nan=False)

    start: float
    end: float


class _Value(BaseModel):
    ranges: list[_Frames] = Field([])
    timelinelabels: list[Name] = Field([])
    choices: list[Name] = Field([])


class _Result(BaseModel):
    type: str
    value: _Value = _Value()


class _Annotation(BaseModel):
    result: list[_Result]
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = Field([])


def read(content: list[Any], location: Location, fps: float | None) -> Entries:
    tasks = validated(list[_Task], content, f"{location}, read as Label Studio's JSON export")
    kinds = {result.type for task in tasks for own in task.annotations for result in own.result}
    is_timed = "timelinelabels" in kinds
    if kinds and not is_timed and "choices" not in kinds:
        raise ActspanError(f"{location} has no TimelineLabels and no Choices, which are what actspan reads.")
    if is_timed and not (fps and 0 < fps < math.inf):
        raise ActspanError(
            f"{location} counts frames, and does not record their rate. Give --label-fps the frameRate of "
            "the project's Video tag, which is 24 if the tag has none."
        )
    videos: dict[str, Entry] = {}
    for number, task in enumerate(tasks):
        place = f"task {number + 1}"
        video = _video(task, f"{location}, {place}")
        if video in videos:
            raise ActspanError(f"{location}, {place}: an earlier task has the video {video!r} too.")
        done = [own for own in task.annotations if not own.was_cancelled]
        entry = videos[video] = Entry(str(task.data.get("subset") or NO_SUBSET), is_annotated=bool(done))
        chosen = max(done, key=lambda own: (own.ground_truth, own.updated_at or ""), default=None)
        for value in (result.value for result in chosen.result) if chosen else ():
            entry.labels += [] if is_timed else value.choices
            entry.actions += [
                Action(label, (frames.start - 1) / fps, frames.end / fps, place)
                for label in value.timelinelabels
                for frames in value.ranges
                if fps
            ]
    if several := sum(sum(not own.was_cancelled for own in task.annotations) > 1 for task in tasks):
        note(f"{several} task(s) have several annotations. Taking the ground truth, or else the latest.")
    return Entries(videos)


def _video(task: _Task, place: str) -> str:
    for value in task.data.values():
        # Uploads get a prefix, local files are named in the query, and signed URLs end in one.
        path, _, query = str(value).partition("?")
        path = parse_qs(query).get("d", [unquote(path)])[0]
        if path.lower().endswith(VIDEO_SUFFIXES):
            return video_named_by(UPLOAD_PREFIX.sub(r"\1", path))
    raise ActspanError(f"{place}: its `data` names no video file.")

"""A table with a row for each segment, or video-level label, or video with no action."""

import re

import numpy as np

from actspan.datasets.annotations import NO_SUBSET, Action, Entries, Entry
from actspan.datasets.folders import without_video_suffix
from actspan.datasets.tables import Table
from actspan.errors import ActspanError, listing

HEADER = ("video", "label")
OPTIONAL = ("start", "end", "subset", "fps", "video duration")
ALIASES = {
    alias: name
    for name, aliases in {
        "video": ("video id", "video name", "video file", "file", "file name", "filename", "clip"),
        "label": ("class", "action", "category", "behavior", "behaviour"),
        "start": ("start time", "begin", "begin time", "onset"),
        "end": ("end time", "stop", "stop time"),
        "subset": ("split",),
    }.items()
    for alias in aliases
}
TIME_WORDS = re.compile(r"start|begin|\bend|stop|onset|offset|time|frame|second|segment|\b(from|to|in|out)\b")


def read(table: Table) -> Entries:
    videos, labels = list(map(without_video_suffix, table.texts("video"))), table.texts("label")
    table.require(np.array(videos, object) != "", "video", "is empty")
    starts, ends = _times(table)
    is_timed = ~np.isnan(starts)
    table.require(~is_timed | (np.array(labels, object) != ""), "label", "is empty, in a row with times")
    entries = videos_of(table, videos, "video duration")
    for video, label, start, end, place in zip(
        videos, labels, starts.tolist(), ends.tolist(), table.places(), strict=True
    ):
        if not np.isnan(start):
            entries[video].actions.append(Action(label, start, end, place))
        elif label:
            entries[video].labels.append(label)
    return Entries(entries)


def videos_of(table: Table, videos: list[str], duration_column: str | None) -> dict[str, Entry]:
    """What holds for a whole video may stand in any of its rows, but they must agree."""
    entries = {video: Entry() for video in videos}
    for column, field in (("subset", "subset"), ("fps", "fps"), (duration_column, "duration_seconds")):
        if column not in table.columns:
            continue
        if field == "subset":
            values: list = [text.lower() or None for text in table.texts(column)]
        else:
            numbers = (
                table.seconds(column)
                if column == duration_column
                else table.numbers(column, may_be_empty=True)
            )
            table.require(~(numbers <= 0), column, "is not above 0")
            values = np.where(np.isnan(numbers), None, numbers).tolist()  # type: ignore[call-overload]
        first: dict[str, object] = {}
        agree = [
            value is None or first.setdefault(video, value) == value
            for video, value in zip(videos, values, strict=True)
        ]
        table.require(np.array(agree, bool), column, "differs from an earlier row of the same video")
        for video, value in first.items():
            setattr(entries[video], field, value)
    if "subset" in table.columns and any(entry.subset != NO_SUBSET for entry in entries.values()):
        has_subset = [
            entries[video].subset != NO_SUBSET or text != ""
            for video, text in zip(videos, table.texts("subset"), strict=True)
        ]
        table.require(np.array(has_subset), "subset", "is empty in every row of this video")
    return entries


def _times(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """NaN in rows without times."""
    if "start" in table.columns and "end" in table.columns:
        starts, ends = table.seconds("start"), table.seconds("end")
        table.require(np.isnan(starts) <= np.isnan(ends), "start", "is empty, in a row with an end")
        table.require(np.isnan(ends) <= np.isnan(starts), "end", "is empty, in a row with a start")
        return starts, ends
    # Taken for video-level labels, such a table would lose its times unseen.
    if doubtful := [name for name in table.names if TIME_WORDS.search(name) or table.holds_times(name)]:
        raise ActspanError(
            f"{table.location} has {listing(doubtful)}, but not both 'start' and 'end'. Give times in "
            "seconds under those names or, for video-level labels, remove those columns."
        )
    return (np.full(len(table.lines), np.nan),) * 2

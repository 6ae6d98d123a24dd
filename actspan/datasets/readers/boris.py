"""BORIS's exports of events: aggregated, with a row for each, and tabular, with START and STOP rows."""

import re

import numpy as np

from actspan.console import note
from actspan.datasets.annotations import Action, Entries
from actspan.datasets.folders import video_named_by
from actspan.datasets.readers.rows import videos_of
from actspan.datasets.tables import Table
from actspan.errors import ActspanError, listing

# `rows.ALIASES` has turned Behavior into label, and Stop into end.
AGGREGATED = ("observation id", "label", "start", "end")
TABULAR = ("observation id", "label", "behavior type", "time")
HEADERS = [AGGREGATED, TABULAR]
MEDIA_COLUMNS = ("source", "media file", "media file name")
OPTIONAL = (*MEDIA_COLUMNS, "subject", "time offset")


def read(table: Table) -> Entries:
    videos, labels, observations = _videos(table), table.texts("label"), table.texts("observation id")
    entries = videos_of(table.only("subset"), videos, None)
    blank = [""] * len(videos)
    kinds = (
        [kind.upper() for kind in table.texts("behavior type")] if "behavior type" in table.columns else blank
    )
    subjects = table.texts("subject") if "subject" in table.columns else blank
    table.require(np.array(labels, object) != "", "label", "is empty")
    offsets = _offsets_seconds(table, observations)
    columns = ("start", "end") if table.header == AGGREGATED else ("time", "time")
    starts, ends = (table.seconds(column) - offsets for column in columns)
    table.require(~np.isnan(starts + ends), columns[1], "is empty, or its start is")

    begun: dict[tuple[str, ...], int] = {}
    places = table.places()
    for row in np.argsort(starts, kind="stable").tolist():
        event, first = (observations[row], subjects[row], labels[row]), row
        if kinds[row] == "POINT":
            continue
        if table.header == TABULAR:
            if kinds[row] not in ("START", "STOP") or (kinds[row] == "STOP") != (event in begun):
                raise ActspanError(
                    f"{table.location}, {places[row]}: {kinds[row]!r} of {labels[row]!r} is unpaired."
                )
            if (first := begun.pop(event, row)) == row:
                begun[event] = row
                continue
        entries[videos[row]].actions.append(Action(labels[row], starts[first], ends[row], places[first]))
    for row in begun.values():
        raise ActspanError(f"{table.location}, {places[row]}: 'START' of {labels[row]!r} is unpaired.")
    if points := [label for label, kind in zip(labels, kinds, strict=True) if kind == "POINT"]:
        note(f"Left out {len(points)} POINT events, which have no length: {listing(sorted(set(points)))}.")
    if len(set(zip(videos, observations, strict=True))) > len(entries):
        note(f"{table.location} has several observations of one video. Their events are joined.")
    return Entries(entries)


def _offsets_seconds(table: Table, observations: list[str]) -> np.ndarray:
    """BORIS adds an observation's offset to the player's time."""
    if "time offset" not in table.columns:
        return np.zeros(len(observations))
    offsets = np.nan_to_num(table.seconds("time offset"))
    _, firsts, same = np.unique(observations, return_index=True, return_inverse=True)
    table.require(
        offsets == offsets[firsts][same], "time offset", "differs from an earlier row of its observation"
    )
    return offsets


def _videos(table: Table) -> list[str]:
    """The first player's file. Without one, as in a live observation, the observation's id."""
    column = next((name for name in MEDIA_COLUMNS if name in table.columns), "observation id")
    players = [re.sub(r"^player #\d+:", "", text.partition("|player #")[0]) for text in table.texts(column)]
    fault = "plays several files in a row, whose times run on. Make an observation for each"
    table.require(np.array([";" not in player for player in players], bool), column, fault)
    return [
        observation if player in ("", "NA") or column == "observation id" else video_named_by(player)
        for player, observation in zip(players, table.texts("observation id"), strict=True)
    ]

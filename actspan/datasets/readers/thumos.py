"""The THUMOS14 challenge's files: one for each class and subset, with lines of `VIDEO START END`."""

import re
from collections.abc import Iterator

from pydantic import TypeAdapter, ValidationError

from actspan import storage
from actspan.datasets.annotations import Action, Entries, Entry, Span
from actspan.documents import read_text
from actspan.errors import ActspanError, first_fault
from actspan.storage import Location

FILE_NAME = re.compile(r"([^/]+)_(val|test)\.txt$")
SUBSETS = {"val": "validation", "test": "test"}
_SPAN = TypeAdapter(Span)


def read(folder: Location, names: list[str]) -> Entries:
    videos: dict[str, Entry] = {}
    for name in names:
        ((label, subset),) = FILE_NAME.findall(name)
        for video, action in actions_in(folder, name, label):
            videos.setdefault(video, Entry(SUBSETS[subset])).actions.append(action)
    return Entries(videos)


def actions_in(folder: Location, name: str, label: str) -> Iterator[tuple[str, Action]]:
    for number, line in enumerate(read_text(storage.join(folder, name)).splitlines(), start=1):
        place, words = f"{name}, line {number}", line.split()
        if len(words) not in (0, 3):
            raise ActspanError(f"{folder}, {place}: {line!r:.60} is not VIDEO START END.")
        if words:
            try:
                start, end = _SPAN.validate_python(words[1:])
            except ValidationError as error:
                raise ActspanError(f"{folder}, {place}: {first_fault(error)}.") from error
            yield words[0], Action(label, start, end, place)

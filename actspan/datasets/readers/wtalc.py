"""W-TALC's folder of arrays, which have a row for each video. CO2-Net and P-MIL use it too."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveFloat

from actspan import storage
from actspan.datasets.annotations import AMBIGUOUS_LABEL, Action, Entries, Entry, Name, Span
from actspan.datasets.pickles import read_lists
from actspan.datasets.readers import thumos
from actspan.documents import validated
from actspan.errors import ActspanError
from actspan.storage import Location

VIDEO_NAMES = "videoname.npy"
AMBIGUOUS_SPANS = "Ambiguous_test.txt"

_Number = Annotated[
    PositiveFloat, BeforeValidator(lambda cell: cell[0] if isinstance(cell, list) and cell else cell)
]


class _Arrays(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    videoname: list[Name]
    subset: list[Name]
    labels: list[list[Name]]  # of each segment
    segments: list[list[Span]]
    labels_all: list[list[Name]]
    classlist: list[Name]
    duration: list[_Number] | None = None
    original_fps: list[_Number] | None = None  # `extracted_fps` is wrong.


def read(folder: Location, names: list[str]) -> Entries:
    stored = {
        key: read_lists(storage.join(folder, f"{key}.npy"))
        for key in _Arrays.model_fields
        if f"{key}.npy" in names
    }
    arrays = validated(_Arrays, stored, folder)
    unknown: Any = [None] * len(arrays.videoname)
    columns = arrays.subset, arrays.duration or unknown, arrays.original_fps or unknown, arrays.labels_all
    videos = {}
    try:
        for video, subset, duration, fps, whole, labels, spans in zip(
            arrays.videoname, *columns, arrays.labels, arrays.segments, strict=True
        ):
            actions = [
                Action(label, span[0], span[1], f"video {video!r}")
                for label, span in zip(labels, spans, strict=True)
            ]
            videos[video] = Entry(subset, duration, fps, actions, whole)
    except ValueError as error:
        raise ActspanError(f"The arrays in {folder} differ in length.") from error
    if len(videos) < len(arrays.videoname):
        raise ActspanError(f"{storage.join(folder, VIDEO_NAMES)} lists a video twice.")
    for video, span in (
        thumos.actions_in(folder, AMBIGUOUS_SPANS, AMBIGUOUS_LABEL) if AMBIGUOUS_SPANS in names else ()
    ):
        if video in videos:
            videos[video].actions.append(span)
    return Entries(videos, {name: index for index, name in enumerate(arrays.classlist)})

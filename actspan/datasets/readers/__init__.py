"""Annotations, from any kind of file that people have them in. Each kind's reader returns `Entries`."""

from collections.abc import Sequence

from actspan import storage
from actspan.datasets.annotations import Annotations, Entries, assembled
from actspan.datasets.dataset import Dataset, is_packed
from actspan.datasets.readers import activitynet, boris, elan, label_studio, rows, thumos, wtalc
from actspan.datasets.tables import TABLE_SUFFIXES, read_table
from actspan.documents import read_json
from actspan.errors import ActspanError
from actspan.storage import Location


def read_annotations(
    location: Location, label_fps: float | None = None, tiers: Sequence[str] = ()
) -> Annotations:
    """`label_fps` is for Label Studio's frames, and `tiers` for ELAN."""
    if not storage.is_folder(location):
        return assembled(_file_entries(location, label_fps, tiers), location)
    if is_packed(location):
        return Dataset(location).annotations()
    return assembled(_folder_entries(location, tiers), location)


def _file_entries(location: Location, label_fps: float | None, tiers: Sequence[str]) -> Entries:
    name = str(location).lower()
    if name.endswith(elan.SUFFIX):
        return elan.read([str(location)], tiers)
    if name.endswith(TABLE_SUFFIXES):
        headers = [*boris.HEADERS, rows.HEADER]
        table = read_table(location, headers, boris.OPTIONAL + rows.OPTIONAL, rows.ALIASES)
        return rows.read(table) if table.header == rows.HEADER else boris.read(table)
    if name.endswith((".xls", ".ods", ".numbers", ".boris")):
        raise ActspanError(
            f"{location} is a kind of file that actspan does not read. Export it as .xlsx or .csv."
        )
    content = read_json(location)
    if isinstance(content, list):
        return label_studio.read(content, location, label_fps)
    return activitynet.read(content, location)


def _folder_entries(folder: Location, tiers: Sequence[str]) -> Entries:
    names = [name for name in storage.sizes(folder, depth=3) if not storage.is_hidden(name)]
    if wtalc.VIDEO_NAMES in names:
        return wtalc.read(folder, names)
    if files := [storage.join(folder, name) for name in names if name.lower().endswith(elan.SUFFIX)]:
        return elan.read(files, tiers)
    if lists := list(filter(thumos.FILE_NAME.search, names)):
        return thumos.read(folder, lists)
    raise ActspanError(
        f"{folder} is not packed data, and holds no .eaf file, no CLASS_test.txt of THUMOS14's, and no "
        f"{wtalc.VIDEO_NAMES} of W-TALC's. Name the annotation file itself."
    )

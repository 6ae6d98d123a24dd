"""A folder with a file for each video."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Generic, TypeVar

from actspan import storage
from actspan.console import note
from actspan.errors import ActspanError, listing
from actspan.storage import Location

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg"),
    *(".ts", ".mts", ".m2ts", ".flv", ".wmv", ".ogv", ".3gp"),
)

File = TypeVar("File")


def without_video_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(VIDEO_SUFFIXES) else name


def video_named_by(path: str) -> str:
    """From a path or URL on whichever machine the labels were made."""
    return without_video_suffix(storage.name_of(path.replace("\\", "/")))


def files_in(location: Location, suffixes: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each file's path within a folder, without its suffix, and its location. A file is a folder of one."""
    if storage.is_folder(location):
        files = {name: storage.join(location, name) for name in storage.sizes(location, depth=None)}
    elif storage.exists(location):
        files = {storage.name_of(location): str(location)}
    else:
        raise ActspanError(f"{location} does not exist.")
    return [
        (name.rpartition(".")[0], file)
        for name, file in files.items()
        if name.lower().endswith(suffixes) and not storage.is_hidden(name)
    ]


class Folder(Generic[File]):
    """Finds a video's file by its path within the folder, or by its name alone."""

    def __init__(self, location: Location, files: Sequence[tuple[str, File]]) -> None:
        self.location = location
        self.videos = [path for path, _ in files]
        self._by_path: dict[str, list[File]] = defaultdict(list)
        self._by_name: dict[str, list[File]] = defaultdict(list)
        for path, file in files:
            path = unicodedata.normalize("NFC", path)
            self._by_path[path].append(file)
            self._by_name[storage.name_of(path)].append(file)

    def find(self, video: str) -> File | None:
        video = unicodedata.normalize("NFC", video)
        # ActivityNet's files have a prefix that some of its annotations lack.
        for name in (video, f"v_{video}", video.removeprefix("v_"), without_video_suffix(video)):
            if files := self._by_path.get(name) or self._by_name.get(name):
                if len(files) > 1:
                    raise ActspanError(f"There are several files for video {video!r}: {listing(files)}.")
                return files[0]
        return None

    def find_all(self, videos: list[str], kind: str, skip_missing: bool) -> dict[str, File]:
        found = {video: file for video in videos if (file := self.find(video)) is not None}
        require_present(videos, list(found), self.videos, f"{self.location} has no {kind}", skip_missing)
        return found


def video_folder(location: Location) -> Folder[str]:
    return Folder(location, files_in(location, VIDEO_SUFFIXES))


def require_present(
    videos: list[str], found: list[str], present: list[str], lack: str, skip_missing: bool
) -> None:
    missing = sorted(set(videos) - set(found))
    if not found or (missing and not skip_missing):
        remedy = "Add them, or use --skip-missing" if found else f"It has {listing(present, 3)}"
        raise ActspanError(f"{lack} for {listing(missing, 3)}. {remedy}.")
    if missing:
        note(f"{lack} for {listing(missing, 3)}. Skipped, and left out of the truth.")

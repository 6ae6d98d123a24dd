"""A folder with a file for each video."""

from collections import defaultdict
from pathlib import PurePosixPath

from actspan import storage
from actspan.console import note
from actspan.errors import ActspanError, listing
from actspan.storage import Location

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg"),
    *(".ts", ".mts", ".m2ts", ".flv", ".wmv", ".ogv", ".3gp"),
)


def without_video_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(VIDEO_SUFFIXES) else name


class Folder:
    """Finds `VIDEO.SUFFIX` in a folder or its subfolders. A single file is a folder of one."""

    def __init__(self, location: Location, suffixes: tuple[str, ...]) -> None:
        self.location = location
        self.videos: list[str] = []
        self._files: dict[str, list[str]] = defaultdict(list)
        if storage.is_folder(location):
            files = {name: storage.join(location, name) for name in storage.sizes(location, depth=None)}
        elif storage.exists(location):
            files = {PurePosixPath(location).name: str(location)}
        else:
            raise ActspanError(f"{location} does not exist.")
        for name, file in files.items():
            suffix = next((suffix for suffix in suffixes if name.lower().endswith(suffix)), None)
            if suffix and not any(part.startswith(".") for part in name.split("/")):
                self.videos.append(name[: -len(suffix)])
                for key in {self.videos[-1], self.videos[-1].rpartition("/")[2]}:
                    self._files[key].append(file)

    def find(self, video: str) -> str | None:
        # ActivityNet's files have a prefix that some of its annotations lack.
        for name in (video, f"v_{video}", video.removeprefix("v_"), without_video_suffix(video)):
            if files := self._files.get(name):
                exact = [file for file in files if file.startswith(storage.join(self.location, f"{name}."))]
                if len(exact or files) > 1:
                    raise ActspanError(f"There are several files for video {video!r}: {listing(files)}.")
                return (exact or files)[0]
        return None

    def find_all(self, videos: list[str], kind: str, skip_missing: bool) -> dict[str, str]:
        found = {video: file for video in videos if (file := self.find(video))}
        require_present(videos, list(found), self.videos, f"{self.location} has no {kind}", skip_missing)
        return found


def require_present(
    videos: list[str], found: list[str], present: list[str], lack: str, skip_missing: bool
) -> None:
    missing = sorted(set(videos) - set(found))
    if not found or (missing and not skip_missing):
        remedy = "Add them, or use --skip-missing" if found else f"It has {listing(present, 3)}"
        raise ActspanError(f"{lack} for {listing(missing, 3)}. {remedy}.")
    if missing:
        note(f"{lack} for {listing(missing, 3)}. Skipped, and left out of the truth.")

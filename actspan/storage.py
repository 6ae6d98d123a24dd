"""Bytes at a path or an fsspec URL. Writes are atomic, and failures name the location."""

import mmap
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from actspan.errors import ActspanError

Location = str | os.PathLike[str]
Bytes = bytes | memoryview

PARTIAL_SUFFIX = ".partial"


def join(location: Location, *names: str) -> str:
    return "/".join([str(location).rstrip("/"), *names])


def local_path(location: Location) -> Path | None:
    with _opened(location, "reach") as (filesystem, path):
        return Path(path) if isinstance(filesystem, LocalFileSystem) else None


def exists(location: Location) -> bool:
    with _opened(location, "reach") as (filesystem, path):
        return bool(filesystem.exists(path))


def is_folder(location: Location) -> bool:
    with _opened(location, "reach") as (filesystem, path):
        return bool(filesystem.isdir(path))


def sizes(folder: Location, depth: int | None = 1) -> dict[str, int]:
    """The bytes in each file under a folder, by relative name. A missing folder has none."""
    with _opened(folder, "list") as (filesystem, path):
        prefix = path.rstrip("/") + "/"
        found = filesystem.find(path, maxdepth=depth, detail=True)
        return {name[len(prefix) :]: info["size"] for name, info in found.items() if name.startswith(prefix)}


def read(location: Location, limit_bytes: int | None = None) -> bytes:
    with _opened(location, "read") as (filesystem, path):
        if limit_bytes is not None and filesystem.size(path) > limit_bytes:
            raise ActspanError(f"{location} is over the limit of {limit_bytes >> 20} MiB for such a file.")
        return filesystem.cat_file(path)


def read_range(location: Location, offset: int, size: int) -> bytes:
    with _opened(location, "read") as (filesystem, path):
        return filesystem.cat_file(path, start=offset, end=offset + size)


def view(location: Location) -> memoryview:
    """A file's bytes. A local file is mapped, so it costs no memory until it is touched."""
    with _opened(location, "read") as (filesystem, path):
        if isinstance(filesystem, LocalFileSystem) and os.path.getsize(path):
            with open(path, "rb") as file:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return memoryview(filesystem.cat_file(path))


def write(location: Location, content: Bytes | Iterable[Bytes]) -> None:
    """Readers see the old file or the whole new one, whenever the writer dies."""
    chunks = [content] if isinstance(content, bytes | memoryview) else content
    with _opened(location, "write") as (filesystem, path):
        if isinstance(filesystem, LocalFileSystem):
            _write_local(Path(path), chunks)
            return
        # Left to itself, fsspec would publish whatever was written before an exception.
        upload = filesystem.open(path, "wb", autocommit=False)
        try:
            with upload:
                for chunk in chunks:
                    upload.write(chunk)
            upload.commit()
        except BaseException:
            upload.discard()
            raise


def remove(location: Location) -> None:
    """Removes a file, or a folder with all that it holds."""
    with _opened(location, "remove") as (filesystem, path):
        # `rm` would read brackets and stars in the name as a pattern.
        for name in filesystem.find(path):
            filesystem.rm_file(name)
        if isinstance(filesystem, LocalFileSystem):
            for folder, _, _ in os.walk(path, topdown=False):
                os.rmdir(folder)


def keep_off_instance_metadata() -> None:
    """Without keys, AWS clients query a cloud metadata address. Here that is opt-in."""
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")


def _write_local(path: Path, chunks: Iterable[Bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _opened(location: Location, action: str) -> Iterator[tuple[Any, str]]:
    try:
        if "://" in str(location):
            keep_off_instance_metadata()
            # Other processes write here too, so a cached listing would go stale.
            yield fsspec.url_to_fs(str(location), use_listings_cache=False)
        else:
            yield LocalFileSystem(), os.path.abspath(os.path.expanduser(location))
    except ActspanError:
        raise
    except Exception as error:  # Each fsspec backend raises its own client's errors.
        raise ActspanError(f"Cannot {action} {location}: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    if type(error).__name__ == "NoCredentialsError":
        return (
            "no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
            "or AWS_EC2_METADATA_DISABLED=false to use this machine's instance role"
        )
    if isinstance(error, FileNotFoundError) and "bucket" not in str(error):
        return "it does not exist"
    return str(getattr(error, "strerror", None) or error).rstrip(".")

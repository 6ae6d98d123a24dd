"""Bytes at a path or an fsspec URL. Writes are atomic, passing faults are retried, others are named."""

import io
import mmap
import os
import tempfile
import uuid
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from actspan.errors import ActspanError, listing
from actspan.retries import retried

Location = str | os.PathLike[str]
Bytes = bytes | memoryview
Result = TypeVar("Result")

PARTIAL_SUFFIX = ".partial"
# botocore's own retries would multiply ours, and its pool is smaller than our number of readers.
S3_CLIENT = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 64}


def join(location: Location, *names: str) -> str:
    return "/".join([str(location).rstrip("/"), *names])


def name_of(location: Location) -> str:
    return str(location).rstrip("/").rpartition("/")[2]


def absolute(location: Location) -> str:
    """A location that means the same in another working folder."""
    return str(local_path(location) or location)


def local_path(location: Location) -> Path | None:
    filesystem, path = _resolved(location)
    return Path(path) if isinstance(filesystem, LocalFileSystem) else None


def exists(location: Location) -> bool:
    return _do(location, "reach", _kind) is not None


def is_folder(location: Location) -> bool:
    return _do(location, "reach", _kind) == "directory"


def sizes(folder: Location, depth: int | None = 1) -> dict[str, int]:
    """The bytes in each file under a folder, by relative name. A missing folder has none."""

    def listed(filesystem: Any, path: str, depth: int | None) -> Iterator[tuple[str, int]]:
        # fsspec's own `find` takes a listing that failed for an empty one.
        try:
            entries = filesystem.ls(path, detail=True)
        except FileNotFoundError:
            return
        prefix = path.rstrip("/") + "/"
        for entry in entries:
            name = entry["name"].rstrip("/")
            if not name.startswith(prefix):
                continue
            if entry["type"] != "directory":
                yield name[len(prefix) :], entry["size"]
            elif depth != 1:
                for inner, size in listed(filesystem, name, depth and depth - 1):
                    yield f"{name[len(prefix) :]}/{inner}", size

    return _do(folder, "list", lambda filesystem, path: dict(sorted(listed(filesystem, path, depth))))


def require_unused(out: Location, own: Container[str] = (), depth: int = 2) -> None:
    """Refuses a folder that holds someone else's files. Hidden ones do not count."""
    if foreign := [name for name in sizes(out, depth) if name not in own and not is_hidden(name)]:
        raise ActspanError(f"{out} already holds {listing(foreign, 3)}. Give --out a new or empty folder.")


def is_hidden(relative_name: str) -> bool:
    return any(part.startswith(".") for part in relative_name.split("/"))


def size(location: Location) -> int:
    return _do(location, "read", lambda filesystem, path: filesystem.size(path))


def read(location: Location, limit_bytes: int | None = None) -> bytes:
    def whole(filesystem: Any, path: str) -> bytes:
        total = filesystem.size(path)
        if limit_bytes is not None and total > limit_bytes:
            raise ActspanError(f"{location} is over the limit of {limit_bytes >> 20} MiB for such a file.")
        content = filesystem.cat_file(path)
        if len(content) < total and not isinstance(filesystem, LocalFileSystem):
            raise EOFError("the reply was cut short")
        return content

    return _do(location, "read", whole)


def read_range(location: Location, offset: int, count: int) -> bytes:
    """Shorter than `count` only if the file ends first."""

    def ranged(filesystem: Any, path: str) -> bytes:
        content = filesystem.cat_file(path, start=offset, end=offset + count)
        if len(content) < count and offset + len(content) < filesystem.size(path):
            raise EOFError("the reply was cut short")
        return content

    return _do(location, "read", ranged)


def view(location: Location) -> memoryview:
    """A file's bytes. A local file is mapped, so it costs no memory until it is touched."""

    def mapped(_: Any, path: str) -> memoryview:
        with open(path, "rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    is_mappable = local_path(location) and size(location)
    return _do(location, "read", mapped) if is_mappable else memoryview(read(location))


@contextmanager
def on_disk(location: Location) -> Iterator[Path]:
    """A local file's path or, for a library that seeks at will, a temporary copy of a remote one."""
    if path := local_path(location):
        size(location)  # Names a missing file as every other reader does.
        yield path
        return
    with tempfile.NamedTemporaryFile() as copy:
        _do(location, "read", lambda filesystem, path: filesystem.get_file(path, copy.name))
        yield Path(copy.name)


def opened(location: Location) -> IO[bytes]:
    """For a library that seeks to small parts of a large file."""
    return io.BufferedReader(_Ranges(location), 1 << 16)


class _Ranges(io.RawIOBase):
    def __init__(self, location: Location) -> None:
        self._location, self._size, self._position = location, size(location), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position)
        content = read_range(self._location, self._position, count) if count > 0 else b""
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def write(location: Location, content: Bytes | Iterable[Bytes]) -> None:
    """Readers see the old file or the whole new one, whenever the writer dies."""
    chunks = [content] if isinstance(content, bytes | memoryview) else content
    if local_path(location):
        _do(location, "write", lambda _, path: _write_local(Path(path), chunks, os.replace))
    elif isinstance(content, bytes | memoryview):
        _do(location, "write", lambda filesystem, path: filesystem.pipe_file(path, bytes(content)))
    else:
        with _naming(location, "write"), tempfile.NamedTemporaryFile() as spool:  # A retry reads it again.
            _fill(spool, chunks)
            _do(location, "write", lambda filesystem, path: filesystem.put_file(spool.name, path))


def create(location: Location, content: bytes) -> bool:
    """Writes a file unless it exists. Returns whether it now holds `content`."""

    def exclusively(filesystem: Any, path: str) -> None:
        try:
            if isinstance(filesystem, LocalFileSystem):
                _write_local(Path(path), [content], os.link)
            else:
                filesystem.pipe_file(path, content, mode="create")
        except OSError:  # Stores differ in how they say that it exists.
            if not _kind(filesystem, path):
                raise

    _do(location, "write", exclusively)
    return read(location) == content


def remove(location: Location) -> None:
    """Removes a file, or a folder with all that it holds."""

    def unlink(filesystem: Any, path: str) -> None:
        # `rm` would read brackets and stars in the name as a pattern.
        for name in filesystem.find(path):
            filesystem.rm_file(name)
        if isinstance(filesystem, LocalFileSystem):
            for folder, _, _ in os.walk(path, topdown=False):
                os.rmdir(folder)

    _do(location, "remove", unlink)


def keep_off_instance_metadata() -> None:
    """Without keys, AWS clients query a cloud metadata address. Here that is opt-in."""
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")


def _kind(filesystem: Any, path: str) -> str | None:
    """fsspec's own `exists` and `isdir` take a request that failed for a no."""
    try:
        return filesystem.info(path)["type"]
    except (FileNotFoundError, NotADirectoryError):
        return None


def _fill(file: IO[bytes], chunks: Iterable[Bytes]) -> None:
    file.writelines(chunks)
    file.flush()


def _write_local(path: Path, chunks: Iterable[Bytes], publish: Callable[[Path, Path], None]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            _fill(file, chunks)
            os.fsync(file.fileno())
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _do(location: Location, action: str, operation: Callable[[Any, str], Result]) -> Result:
    filesystem, path = _resolved(location)
    with _naming(location, action):
        if isinstance(filesystem, LocalFileSystem):
            return operation(filesystem, path)
        return retried(lambda: operation(filesystem, path), store="/".join(str(location).split("/")[:3]))


def _resolved(location: Location) -> tuple[Any, str]:
    if "://" not in str(location):
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(location))
    keep_off_instance_metadata()
    options: dict[str, Any] = {"use_listings_cache": False}  # Other processes write here too.
    if str(location).startswith("s3://"):
        options["config_kwargs"] = S3_CLIENT | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    with _naming(location, "reach"):
        return fsspec.url_to_fs(str(location), **options)


@contextmanager
def _naming(location: Location, action: str) -> Iterator[None]:
    try:
        yield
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

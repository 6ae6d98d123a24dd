import errno
import os

import pytest

from actspan import retries, storage
from actspan.errors import ActspanError
from tests.making import run


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path)


@pytest.mark.parametrize("size", [10, 60 << 20])
def test_a_failed_write_leaves_the_old_file(folder, size):
    def failing():
        yield bytes(size)
        raise ActspanError("the source failed")

    storage.write(f"{folder}/file", b"old")
    with pytest.raises(ActspanError, match="the source failed"):
        storage.write(f"{folder}/file", failing())
    assert storage.sizes(folder) == {"file": 3}
    storage.write(f"{folder}/file", [bytes(size), memoryview(b"new")])
    assert storage.read_range(f"{folder}/file", size - 1, 3) == b"\0ne"


def test_a_store_that_replies_500_is_not_taken_for_a_mistyped_one(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_CONTACT_SECONDS", -1)

    def failing_once(error):
        errors = [error]

        def operation():
            if errors:
                raise errors.pop()
            return "done"

        return operation

    assert retries.retried(failing_once(OSError(errno.EREMOTEIO, "internal error")), "s3://warming") == "done"
    with pytest.raises(ConnectionRefusedError):
        retries.retried(failing_once(ConnectionRefusedError()), "s3://mistyped")


def test_names_are_not_patterns(folder):
    for name in ("run[1]/a", "run[1]/deep/b", "run1/a", "run[1]0/a"):
        storage.write(f"{folder}/{name}", b"x")
    storage.remove(f"{folder}/run[1]")
    assert storage.sizes(folder, depth=None) == {"run1/a": 1, "run[1]0/a": 1}
    with pytest.raises(ActspanError, match=r"run\[1\]/a: it does not exist"):
        storage.read(f"{folder}/run[1]/a")


def test_missing_credentials_name_the_remedy(s3):
    environment = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
    assert "no AWS credentials" in run("inspect", s3, succeeds=False, env=environment).stderr


def test_instance_metadata_is_opt_in(monkeypatch):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    storage.exists("memory://anything")
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"


def test_messages_drop_credentials():
    assert str(ActspanError("at postgresql://me:hunter2@host/db")) == "at postgresql://host/db"


def test_a_folder_is_unused_until_it_holds_a_visible_file_of_someone_elses(tmp_path):
    for name in (".DS_Store", ".lease/000001", "shards/.a.partial", "tracking.json"):
        storage.write(tmp_path / name, b"")
    storage.require_unused(tmp_path, own=["tracking.json"])
    storage.write(tmp_path / "videos/a.mp4", b"")
    with pytest.raises(ActspanError, match=r"already holds 'videos/a.mp4'\. "):
        storage.require_unused(tmp_path, own=["tracking.json"])

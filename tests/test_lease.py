import json

import pytest

from actspan import ActspanError, lease, storage
from actspan.distributed.launchers import first_host
from actspan.lease import Lease


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.2)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 3.0)
    return (
        request.getfixturevalue("s3") + "/" + request.node.originalname
        if request.param == "s3"
        else str(tmp_path)
    )


def test_a_folder_is_held_until_it_is_released(folder):
    with Lease(folder), pytest.raises(ActspanError, match="Another job is writing"):
        Lease(folder).__enter__()
    with Lease(folder) as second:
        second.require_held()


def test_a_silent_job_on_another_machine_is_followed_and_stops_if_it_wakes(folder):
    frozen = Lease(folder).__enter__()
    frozen._closing.set()
    with frozen._renewing:
        claim = json.loads(storage.read(frozen.location))
        storage.write(frozen.location, json.dumps(claim | {"process_table": "elsewhere"}).encode())
    with Lease(folder), pytest.raises(ActspanError, match=r"has taken .* over"):
        frozen.require_held()


def test_slurms_host_lists():
    assert [first_host(text) for text in ("gpu[07-09,12],spare", "a,b", "r[1-2]n[3,5]")] == [
        "gpu07",
        "a",
        "r1n3",
    ]

"""From training to serving, against a real MLflow server with its artifacts on S3."""

import http.client
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts

import actspan
from actspan import ActspanError
from actspan.datasets.dataset import Dataset
from actspan.workflows import promote
from tests.making import TINY, as_arguments, command, run, train_together
from tests.servers import MlflowServer, answers, free_ports, started, wait_until

NAME = "falls"
POOR, GOOD, WORSE = "1", "2", "3"
LOAD_AND_PREDICT = """
import importlib.util, json, sys
import mlflow, numpy
assert importlib.util.find_spec("actspan") is None
model = mlflow.pyfunc.load_model(sys.argv[1])
print(model.predict(dict(numpy.load(sys.argv[2]))).to_json(orient="records", double_precision=15))
"""


@pytest.fixture(scope="module")
def registry(s3_server, packed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with MlflowServer(folder, s3_server) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", server.uri)
        jobs = [
            {
                "recipe": "petal",
                "data": packed,
                "out": folder / version,
                "overrides": TINY | {"train.max_steps": steps},
                "register": NAME,
            }
            for version, steps in ((POOR, 4), (GOOD, 80), (WORSE, 12))
        ]
        train_together(1, jobs)
        yield folder, MlflowClient(server.uri, server.uri)


@pytest.fixture
def champion(registry):
    registry[1].set_registered_model_alias(NAME, "champion", GOOD)
    return f"models:/{NAME}@champion"


def holder(client, alias):
    return str(client.get_model_version_by_alias(NAME, alias).version)


def decisions(client, version, alias):
    tags = sorted(client.get_model_version(NAME, version).tags.items())
    return [
        own
        for own in (json.loads(value) for key, value in tags if ".decision." in key)
        if own["alias"] == alias
    ]


def arrays_of(sample):
    subjects = {
        "subject_counts": sample.subjects.counts.astype(np.int64),
        "subject_tokens": sample.subjects.tokens,
    }
    return {name: rows.astype(np.float32) for name, rows in sample.streams.items()} | subjects


def assert_predicted(records, model, packed, row):
    video = Dataset(packed).ids([row])[0]
    expected = actspan.predict(model, packed)
    rows = [own[1:] for own in expected.rows() if own[0] == video][:10]
    assert [(own["start"], own["end"], own["label"], own["score"]) for own in records[:10]] == [
        pytest.approx(own, abs=1e-4) for own in rows
    ]
    assert [own["confident"] for own in records[:10]] == [own[-1] >= expected.score_threshold for own in rows]


def test_a_version_has_its_lineage_and_no_pickle(registry, packed, tmp_path):
    folder, client = registry
    keys = as_arguments(TINY | {"train.max_steps": 80})
    again = run("train", "petal", "--data", packed, "--out", folder / GOOD, "--register", NAME, *keys)
    assert f"Registered: models:/{NAME}/{GOOD}" in again.stdout
    tags = client.get_model_version(NAME, GOOD).tags
    assert tags["data.fingerprint"] == actspan.inspect(packed).fingerprint
    assert {"actspan.version", "actspan.source", "chosen_validation_mAP"} <= tags.keys()
    copy = Path(download_artifacts(f"models:/{NAME}/{GOOD}", dst_path=str(tmp_path)))
    assert not {file.suffix for file in copy.rglob("*")} & {".pkl", ".pt", ".pth", ".pyc"}
    assert (copy / "recipe.yaml").read_bytes() == (folder / GOOD / "recipe.yaml").read_bytes()
    with pytest.raises(ActspanError, match="--register takes a name"):
        actspan.train("petal", packed, tmp_path / "run", register="a/b")


def test_promote_refuse_and_roll_back(registry, packed):
    client, options = registry[1], {"alias": "live"}
    assert actspan.promote(NAME, POOR, packed, **options).reason == "it had no holder"
    assert not actspan.promote(NAME, GOOD, packed, margin=99.9, **options).moved
    better = actspan.promote(NAME, GOOD, packed, **options)
    assert better.moved
    assert 0 < better.interval[0] <= better.difference <= better.interval[1]
    assert (
        f"mAP {float(client.get_model_version(NAME, GOOD).tags['chosen_validation_mAP']):.2f}"
        in better.summaries[GOOD]
    )

    refused = run("promote", NAME, WORSE, "--data", packed, "--alias", "live", succeeds=False)
    assert refused.returncode == 3
    assert all(text in refused.stdout for text in ("95% interval", "got worse", "jump", "stays on version 2"))
    assert holder(client, "live") == GOOD
    assert [own["moved"] for version in (GOOD, WORSE) for own in decisions(client, version, "live")] == [
        False,
        True,
        False,
    ]

    run("promote", NAME, "--rollback", "--alias", "live")
    assert holder(client, "live") == POOR
    with pytest.raises(ActspanError, match="no earlier holder"):
        actspan.rollback(NAME, **options)


def test_a_holder_that_changed_meanwhile_is_left_alone(registry, packed, monkeypatch):
    client, decided = registry[1], promote._decided
    actspan.promote(NAME, POOR, packed, alias="busy")
    monkeypatch.setattr(
        promote,
        "_decided",
        lambda *given: client.set_registered_model_alias(NAME, "busy", WORSE) or decided(*given),
    )
    with pytest.raises(ActspanError, match="meanwhile moved from version 1 to 3"):
        actspan.promote(NAME, GOOD, packed, alias="busy")
    with pytest.raises(ActspanError, match="outside actspan"):
        actspan.rollback(NAME, alias="busy")
    assert holder(client, "busy") == WORSE


def test_unfair_comparisons_are_refused(registry, champion, packed, inputs, tmp_path):
    def refused(message, data, version=WORSE, **options):
        with pytest.raises(ActspanError, match=message):
            actspan.promote(NAME, version, data, **options)

    refused("is the test subset", packed, subset="Test")
    refused("trained on 12 of the validation videos", packed, subset="train")
    refused("no version '9'", packed, version=9)
    inputs.pack(tmp_path / "narrow", features=inputs.folder / "maps")
    refused("expects streams of widths", tmp_path / "narrow")

    for file in inputs.folder.glob("*/v.05.*"):
        file.rename(file.with_name(f"renamed{file.suffix}"))
    boxes = inputs.folder / "boxes.csv"
    boxes.write_text(boxes.read_text().replace("v.05", "renamed"))
    inputs.database["renamed"] = inputs.database.pop("v.05") | {"subset": "val"}
    inputs.pack(tmp_path / "leaky")
    refused("by id or by features: 'renamed'", tmp_path / "leaky")

    inputs.database["v.04"]["annotations"][0]["label"] = "hop"
    inputs.pack(tmp_path / "more")
    other = actspan.train("petal", tmp_path / "more", tmp_path / "run", overrides=TINY, register=NAME)
    refused("different classes: 'hop'", packed, version=other.registered.rpartition("/")[2])
    assert holder(registry[1], "champion") == GOOD
    assert "trained on" in decisions(registry[1], WORSE, "champion")[-1]["reason"]


def test_the_champion_predicts_in_a_fresh_environment(champion, packed, tmp_path):
    requirements = download_artifacts(champion, dst_path=str(tmp_path / "copy")) + "/requirements.txt"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "fresh"], check=True)
    python, constraints = tmp_path / "fresh/bin/python", Path(__file__).parents[2] / "constraints.txt"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    install = python, "-m", "pip", "install", "--quiet", "--no-compile", "-r", requirements, "-c", constraints
    subprocess.run(install, check=True, env=environment, capture_output=True)
    np.savez(tmp_path / "video.npz", **arrays_of(Dataset(packed).read(16)))
    environment["MLFLOW_ALLOW_PICKLE_DESERIALIZATION"] = "false"
    printed = subprocess.check_output(
        [python, "-c", LOAD_AND_PREDICT, champion, "video.npz"], cwd=tmp_path, env=environment
    )
    assert_predicted(json.loads(printed), champion, packed, 16)
    shutil.rmtree(tmp_path / "fresh")  # It takes gigabytes.


def test_the_champion_over_http(champion, packed):
    (port,), dataset = free_ports(1), Dataset(packed)

    def post(body, kind="application/json"):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request(
            "POST",
            "/invocations",
            body if isinstance(body, bytes) else json.dumps(body),
            {"Content-Type": kind},
        )
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read())

    inputs, nobody = (
        {name: rows.tolist() for name, rows in arrays_of(dataset.read(row)).items()} for row in (16, 0)
    )
    faults = [
        (b'{"inputs": ', 400, "Invalid JSON"),
        (b"[" * 10_000, 400, "recursion"),
        (b" " * (1 << 20), 413, "over the limit of 0.5 MiB"),
        ({"dataframe_split": {}}, 400, "A request looks like"),
        ({"inputs": inputs | {"maps": "file:///etc/passwd"}}, 400, "inputs.maps"),
        ({"inputs": inputs, "params": {"path": "/etc/passwd"}}, 400, "params.path"),
        ({"inputs": {"maps": inputs["maps"]}}, 400, "takes the inputs 'maps', 'audio'"),
        ({"inputs": inputs | {"audio": [[1.0], [1.0, 2.0]]}}, 400, "'audio' must hold finite numbers"),
        (
            {"inputs": inputs | {"audio": [[1e39] * 5] * len(inputs["maps"])}},
            400,
            "'audio' must hold finite numbers",
        ),
        ({"inputs": inputs | {"audio": inputs["audio"][1:]}}, 400, "one row for each snippet"),
        ({"inputs": inputs | {"subject_tokens": inputs["subject_tokens"][1:]}}, 400, "add up to"),
        ({"inputs": inputs, "params": {"fps": -1}}, 400, "must be from"),
        ({"inputs": inputs, "params": {"duration_seconds": 900}}, 400, "snippets, but 900 s"),
    ]
    with started(command("serve", champion, "--port", port, "--max-request-mib", 0.5)) as server:
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/ping"), process=server)
        for body, status, cause in faults:
            replied, reply = post(body)
            assert (replied, cause in reply["message"]) == (status, True), reply
        assert post(b"a,b", "text/csv")[0] == 415
        assert nobody["subject_tokens"] == []
        for row, body in ((16, inputs), (0, nobody)):
            status, reply = post({"inputs": body})
            assert status == 200, reply
            assert_predicted(reply["predictions"], champion, packed, row)

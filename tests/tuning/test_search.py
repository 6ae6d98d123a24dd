"""Real searches, on a real Ray."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import psutil
import pytest
from mlflow import MlflowClient

import actspan
from actspan import ActspanError, storage
from actspan.datasets.dataset import Dataset
from tests.filming import film, save_encoder, steady
from tests.hosts import two_hosts
from tests.making import TINY, as_arguments, command, losses, run
from tests.servers import started, wait_until

pytestmark = pytest.mark.usefixtures("cpu_only")

KEYS = TINY | {"train.max_steps": 42}


def trials_in(out):
    return json.loads((out / "search.json").read_text())["trials"] if (out / "search.json").exists() else []


def marked(mark):
    """The processes that have inherited this value in their environment, or sit under it."""
    processes = psutil.process_iter(["environ", "status"])
    return [
        own
        for own in processes
        if (own.info["environ"] or {}).get("MARK") == mark and own.info["status"] != "zombie"
    ]


def test_a_killed_search_resumes_with_its_rungs_and_leaves_no_process(packed, tmp_path):
    """The second rate diverges, and the last two learn next to nothing."""
    (tmp_path / "space.yaml").write_text("train.lr: [1e-2, 1e30, 1e-7, 2e-7]")
    out, mark = tmp_path / "search", secrets.token_hex()
    options = "--space", tmp_path / "space.yaml", "--cpus", len(os.sched_getaffinity(0))
    arguments = "tune", "petal", "--data", packed, "--out", out, *options, *as_arguments(KEYS)
    environment = os.environ | {"MARK": mark, "SPT_NOENV": "1"}  # Ray's process titles would overwrite it.
    with started(command(*arguments), env=environment) as process:
        wait_until(lambda: [trial for trial in trials_in(out) if trial["status"] == "finished"], 180, process)
        running = marked(mark)
        listening = [
            own.laddr.ip for one in running for own in one.net_connections() if own.status == "LISTEN"
        ]
        process.kill()
        process.wait()
        wait_until(lambda: not marked(mark), 20)
    assert len(running) > 4
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    first_history = (out / "trials/000/history.jsonl").read_bytes()

    printed = run(*arguments, env=environment).stdout
    assert not marked(mark)
    trials = trials_in(out)
    assert [trial["status"] for trial in trials] == ["finished", "failed", "stopped", "stopped"]
    assert "not finite" in trials[1]["fault"]
    assert [trial["steps"] for trial in trials[2:]] == [6, 6]  # The warm-up is a seventh.
    assert (out / "trials/000/history.jsonl").read_bytes() == first_history
    assert json.loads((out / "trials/000/metrics.json").read_text())["test"] is None

    client, parent = MlflowClient(), printed.split("MLflow: run ")[1].strip()
    children = client.search_runs(
        [client.get_run(parent).info.experiment_id], f"tags.mlflow.parentRunId = '{parent}'"
    )
    assert sorted(child.info.status for child in children) == ["FAILED", "FINISHED", "KILLED", "KILLED"]
    assert {file.path for file in client.list_artifacts(parent)} == {"best.yaml", "scores.png", "trials.txt"}
    best = actspan.train(out / "best.yaml", packed, tmp_path / "best")
    assert best.metrics.validation["average"] == pytest.approx(trials[0]["score"], abs=0.5)
    assert best.metrics.test
    with pytest.raises(ActspanError, match="holds another search"):
        actspan.tune("petal", packed, out, overrides=KEYS)


def test_two_rank_trials_share_one_first_stage_on_s3(packed, s3):
    keys = {
        "train.max_steps": 20,
        "train.precision": "fp32",
        "train.batch_size": 4,
        "evaluate.choose_decoding": False,
    }
    search = actspan.tune("pmil", packed, s3, trials=2, nproc=2, overrides=keys, early_stop=False)
    assert [list(trial.keys) for trial in search.trials] == [["loss.lambda_comp", "loss.lambda_irc"]] * 2
    files = storage.sizes(s3, depth=None)
    assert [name for name in files if name.endswith("smil/history.jsonl")] == ["shared/smil/history.jsonl"]
    assert losses(f"{s3}/trials/000") != losses(f"{s3}/trials/001")
    assert storage.read(f"{s3}/scores.png").startswith(b"\x89PNG")


def test_a_cluster_of_two_hosts_searches_and_extracts(packed, tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text(
        "{}"
    )  # Without it, Ray's head probes cloud addresses.
    environment = os.environ | {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
    }
    environment |= {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_DEDUP_LOGS": "0"}
    with ExitStack() as stack:
        hosts = stack.enter_context(two_hosts())
        address, scratch = (
            f"{hosts[0].address}:6379",
            stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")),
        )
        roles = ["--head", "--include-dashboard=false", f"--temp-dir={scratch}"], [f"--address={address}"]
        nodes = []
        for host, role in zip(hosts, roles, strict=True):
            start = (
                "start",
                "--block",
                "--num-cpus=1",
                "--object-store-memory=100000000",
                f"--node-ip-address={host.address}",
            )
            words = host.command(sys.executable, "-u", "-m", "ray.scripts.scripts", *start, *role)
            nodes.append(
                stack.enter_context(started(words, env=environment, stdout=subprocess.PIPE, text=True))
            )
            assert any("Ray runtime started" in line for line in nodes[-1].stdout)
        stack.enter_context(hosts[0].entered())

        def is_training(node):
            family = psutil.Process(node.pid).children(recursive=True)
            return any("trial_ranks" in " ".join(own.as_dict(["cmdline"])["cmdline"] or []) for own in family)

        options = "--trials", 2, "--no-early-stop", "--address", address
        arguments = (
            "tune",
            "petal",
            "--data",
            packed,
            "--out",
            tmp_path / "search",
            *options,
            *as_arguments(KEYS),
        )
        with started(command(*arguments), env=environment) as search:
            wait_until(lambda: all(map(is_training, nodes)), 180, search)
            assert search.wait(300) == 0
        assert [trial["status"] for trial in trials_in(tmp_path / "search")] == ["finished"] * 2

        for number in range(4):
            film(
                tmp_path / f"videos/{number}.mp4",
                steady(2, 10),
                lambda seconds, number=number: 50 * number + seconds,
            )
        settings = {"encoder": save_encoder(tmp_path / "encoder"), "detector": "none", "precision": "fp32"}
        options = [f"--{name}={value}" for name, value in settings.items()]
        run(
            "extract",
            tmp_path / "videos",
            "--out",
            tmp_path / "spread",
            "--address",
            address,
            *options,
            env=environment,
        )
    actspan.extract(tmp_path / "videos", tmp_path / "alone", **settings)
    for row in range(4):
        spread, alone = (Dataset(tmp_path / name).read(row).streams["rgb"] for name in ("spread", "alone"))
        assert spread == pytest.approx(alone, abs=2e-3)

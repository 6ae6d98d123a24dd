"""Whatever happens to a job, it ends with the bytes of one that was left alone."""

import json
import os
import random
import signal
import subprocess
import sys
import time

import psutil
import pytest
from mlflow import MlflowClient

import actspan
from actspan import storage
from tests.hosts import INTERFACE, two_hosts
from tests.making import TINY, as_arguments, command, history, run
from tests.servers import BUCKET, SECRET, MlflowServer, Relay, S3Server, free_ports, started, wait_until

pytestmark = pytest.mark.usefixtures("cpu_only")

STEPS_PER_KILL = 20
WEIGHTS = "model/model.safetensors"


@pytest.fixture(scope="module")
def keys(request):
    steps = STEPS_PER_KILL * (request.config.getoption("kills") + 2)
    return TINY | {
        "train.max_steps": steps,
        "train.checkpoint_every": 4,
        "train.precision": "bf16",
        "train.validations": 6,
    }


@pytest.fixture(scope="module")
def undisturbed(packed, keys, tmp_path_factory, cpu_only):
    out = tmp_path_factory.mktemp("undisturbed")
    actspan.train("petal", packed, out, nproc=2, overrides=keys)
    return out


def training(data, out, keys, *options):
    return "train", "petal", "--data", data, "--out", out, *options, *as_arguments(keys)


def steps_in(out):
    return (out / "history.jsonl").read_text().count("\n") if (out / "history.jsonl").exists() else 0


def assert_same(out, undisturbed):
    def timeless(folder):
        return [
            {key: value for key, value in line.items() if "seconds" not in key} for line in history(folder)
        ]

    assert timeless(out) == timeless(undisturbed)
    assert storage.read(storage.join(out, WEIGHTS)) == (undisturbed / WEIGHTS).read_bytes()


def assert_one_whole_run(client, receipt, keys):
    run_id = json.loads(receipt)["run_id"]
    steps = {metric.step for metric in client.get_metric_history(run_id, "loss")}
    assert sorted(steps) == list(range(1, keys["train.max_steps"] + 1))
    assert client.get_run(run_id).info.status == "FINISHED"
    assert "report.html" in [file.path for file in client.list_artifacts(run_id)]


def is_checkpointing(out):
    newest = max((out / "checkpoints").glob("step-*"), default=None)
    return newest is not None and not (newest / "complete.json").exists()


def test_a_run_is_killed_at_random_moments(packed, keys, undisturbed, tmp_path, request):
    chance, arguments, torn = random.Random(0), training(packed, tmp_path, keys, "--nproc", 2), 0
    for kill in range(request.config.getoption("kills")):
        goal = steps_in(tmp_path) + chance.randrange(5, STEPS_PER_KILL - 8)
        with started(command(*arguments), stderr=subprocess.PIPE) as process:
            wait_until(lambda goal=goal: steps_in(tmp_path) >= goal, process=process)
            launcher = psutil.Process(process.pid)
            ranks = launcher.children()
            victims = [[*ranks, launcher], [launcher], [chance.choice(ranks)]][kill % 3]
            time.sleep(chance.uniform(0, 0.03))
            while kill % 3 == 0 and not is_checkpointing(tmp_path):
                assert process.poll() is None
            for victim in victims:
                victim.kill()
            printed = process.communicate(timeout=60)[1]  # The pipe closes only when every rank has gone.
            assert launcher in victims or b"killed" in printed
        torn += is_checkpointing(tmp_path)
    print(f"{torn} kills left a checkpoint unfinished.")
    run_id = json.loads((tmp_path / "tracking.json").read_text())["run_id"]
    printed = run(*arguments)
    assert ("Resuming after step" in printed.stderr, run_id in printed.stdout) == (True, True)
    assert_same(tmp_path, undisturbed)
    assert_one_whole_run(MlflowClient(), (tmp_path / "tracking.json").read_text(), keys)


def test_a_second_job_is_refused_and_sigterm_loses_no_step(packed, keys, undisturbed, tmp_path):
    arguments = training(packed, tmp_path, keys | {"train.checkpoint_every": 10_000}, "--nproc", 2)
    with started(command(*arguments), stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: steps_in(tmp_path) >= 10, process=process)
        ranks = psutil.Process(process.pid).children()
        follower = next(rank for rank in ranks if rank.environ()["RANK"] == "1")
        follower.suspend()  # so that the first job is still there when the second looks
        assert "Another job is writing" in run(*training(packed, tmp_path, keys), succeeds=False).stderr
        follower.resume()
        process.send_signal(signal.SIGTERM)
        printed = process.communicate(timeout=60)[1]
    assert process.returncode == 143
    assert f"Stopped by SIGTERM after step {steps_in(tmp_path)}." in printed
    assert f"Resuming after step {steps_in(tmp_path)} " in run(*arguments).stderr
    assert_same(tmp_path, undisturbed)


def test_torchrun_restarts_a_job_whose_rank_was_killed(packed, keys, undisturbed, tmp_path):
    meeting = (
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        f"127.0.0.1:{free_ports(1)[0]}",
        "--local-addr",
        "127.0.0.1",
    )
    torchrun = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--max-restarts",
        1,
        *meeting,
    )
    with started([*torchrun, *command(*training(packed, tmp_path, keys))[1:]]) as process:
        wait_until(lambda: steps_in(tmp_path) >= 10, process=process)
        psutil.Process(process.pid).children()[-1].kill()
        assert process.wait(300) == 0
    assert_same(tmp_path, undisturbed)


def test_failed_requests_an_s3_restart_and_a_minute_without_mlflow(packed, keys, undisturbed, tmp_path):
    store = S3Server(tmp_path)
    with store, MlflowServer(tmp_path, store) as tracking, Relay(store.ports[0], failing_share=0.1) as relay:
        if not store.checks_keys:
            pytest.skip("moto forgets everything when it restarts")
        client = store.client()
        for file in packed.iterdir():
            client.upload_file(file, BUCKET, f"data/{file.name}")

        def read(name):
            try:
                return client.get_object(Bucket=BUCKET, Key=f"run/{name}")["Body"].read()
            except client.exceptions.NoSuchKey:
                return b""

        def steps():
            return read("history.jsonl").count(b"\n")

        environment = (
            os.environ
            | store.environment
            | {"AWS_ENDPOINT_URL": relay.url, "MLFLOW_TRACKING_URI": tracking.uri}
        )
        arguments = training(f"s3://{BUCKET}/data", f"s3://{BUCKET}/run", keys, "--nproc", 2)
        with started(command(*arguments), env=environment, stderr=subprocess.PIPE, text=True) as process:
            wait_until(lambda: steps() and b'"run_id": "' in read("tracking.json"), process=process)
            relay.delay_seconds = 0.4  # so that the run outlasts the outage
            tracking.stop()
            back_at, steps_before = time.monotonic() + 60, steps()
            store.__exit__()
            store.__enter__()
            time.sleep(max(0, back_at - time.monotonic()))
            assert steps_before < steps() < keys["train.max_steps"]
            tracking.__enter__()
            relay.delay_seconds = 0
            printed = process.communicate(timeout=300)[1]
        assert process.returncode == 0, printed
        assert ("Training goes on" in printed, SECRET in printed) == (True, False)
        assert set(relay.faults) == set(Relay.FAULTS)
        for name in (WEIGHTS, "history.jsonl"):
            storage.write(tmp_path / "copy" / name, read(name))
        assert_same(tmp_path / "copy", undisturbed)
        assert_one_whole_run(MlflowClient(tracking.uri), read("tracking.json"), keys)


def test_two_hosts_share_one_store_and_one_mlflow_server(packed, keys, undisturbed, tmp_path):
    with (
        two_hosts() as hosts,
        hosts[0].entered(),
        S3Server(tmp_path, hosts[0].address) as store,
        MlflowServer(tmp_path, store) as tracking,
    ):
        client = store.client()
        for file in packed.iterdir():
            client.upload_file(file, BUCKET, f"data/{file.name}")
        shared = store.environment | {"MLFLOW_TRACKING_URI": tracking.uri, "GLOO_SOCKET_IFNAME": INTERFACE}

        def node(rank):
            place = "--nnodes", 2, "--node-rank", rank, "--master-addr", hosts[0].address
            arguments = command(*training(f"s3://{BUCKET}/data", f"s3://{BUCKET}/run", keys))[1:]
            (home := tmp_path / f"host-{rank}").mkdir()
            own = {
                "ACTSPAN_CACHE_DIR": str(home / "cache"),
                "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"),
            }
            words = hosts[rank].command(sys.executable, "-m", "torch.distributed.run", *place, *arguments)
            return started(words, env=os.environ | shared | own, cwd=home)

        with node(0) as first, node(1) as second:
            assert (first.wait(300), second.wait(60)) == (0, 0)
        for name in (WEIGHTS, "history.jsonl", "tracking.json"):
            storage.write(
                tmp_path / "copy" / name, client.get_object(Bucket=BUCKET, Key=f"run/{name}")["Body"].read()
            )
        assert_same(tmp_path / "copy", undisturbed)
        assert_one_whole_run(MlflowClient(tracking.uri), (tmp_path / "copy/tracking.json").read_text(), keys)
        assert len(list((tmp_path / "host-1/cache").glob("samples-*/*"))) > 5

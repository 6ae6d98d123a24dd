"""Real ranks: the result must not depend on how the work is divided, or on interruptions."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from mlflow import MlflowClient
from safetensors.numpy import load_file

import actspan
from tests.making import TINY, as_arguments, command, history, losses, run, train_together
from tests.servers import free_ports, wait_until

pytestmark = pytest.mark.usefixtures("cpu_only")

# Wide enough that ZeRO-3 partitions the feed-forward weights, and narrow batches leave a third rank idle.
KEYS = TINY | {
    "model.width": 164,
    "model.levels": 2,
    "model.drop_path": 0.3,
    "train.batch_size": 2,
    "train.lr": 3e-4,
    "train.max_steps": 15,
    "train.checkpoint_every": 8,
}


@pytest.fixture(scope="module")
def train_on(packed, cpu_only):
    def train(ranks, runs):
        jobs = [
            {"recipe": "petal", "data": str(packed), "out": str(out), "overrides": KEYS | keys}
            for out, keys in runs.items()
        ]
        train_together(ranks, jobs)

    return train


@pytest.fixture(scope="module")
def reference(train_on, tmp_path_factory):
    out = tmp_path_factory.mktemp("reference")
    train_on(1, {out: {}})
    return out


def assert_same_run(out, reference):
    # Another order of summation now and then tips a ReLU, so runs agree to 1e-3 and not to 1e-6.
    np.testing.assert_allclose(losses(out), losses(reference), rtol=1e-3, err_msg=str(out))
    assert [record["snippets"] for record in history(out)] == [
        record["snippets"] for record in history(reference)
    ]
    ours, expected = (load_file(folder / "model/model.safetensors") for folder in (out, reference))
    assert max(np.abs(ours[name] - expected[name]).mean() for name in expected if "bias" not in name) < 1e-4


def interrupted(finished, out):
    """A copy of a run as it stood a little after its first checkpoint."""
    shutil.copytree(finished, out, ignore=shutil.ignore_patterns("model", "metrics.json", "tracking.json"))
    (out / "checkpoints/step-00000015/complete.json").unlink()
    return out


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_stages_and_accumulation_give_one_result(train_on, reference, tmp_path, ranks):
    runs = {tmp_path / f"zero-{stage}": {"train.zero_stage": stage} for stage in range(4)}
    runs |= {
        tmp_path / f"accumulated-{stage}": {"train.zero_stage": stage, "train.accumulation": 2}
        for stage in (0, 2, 3)
    }
    train_on(ranks, runs)
    for out in runs:
        assert_same_run(out, reference)


def test_a_run_resumes_on_other_ranks_under_any_stage(train_on, reference, tmp_path):
    train_on(2, {tmp_path / str(stage): {"train.zero_stage": stage} for stage in (2, 3)})
    for ranks, moves in ((3, [(3, 2), (2, 3), (3, 1)]), (1, [(3, 0)])):
        runs = {
            interrupted(tmp_path / str(before), tmp_path / f"{before}-to-{after}"): {
                "train.zero_stage": after
            }
            for before, after in moves
        }
        train_on(ranks, runs)
        for out in runs:
            assert history(out)[:8] == history(tmp_path / out.name[0])[:8]
            assert_same_run(out, reference)


@pytest.mark.parametrize("file", ["state.safetensors", "complete.json"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(train_on, reference, tmp_path, capfd, file):
    out = shutil.copytree(
        reference, tmp_path / "run", ignore=shutil.ignore_patterns("metrics.json", "tracking.json")
    )
    (out / "checkpoints/step-00000015" / file).write_bytes(b"cut short")
    train_on(1, {out: {}})
    assert "step-00000015 is damaged" in capfd.readouterr().err
    assert (out / "model/model.safetensors").read_bytes() == (
        reference / "model/model.safetensors"
    ).read_bytes()


def test_a_killed_run_resumes_to_the_same_bytes_in_the_same_mlflow_run(packed, tmp_path):
    keys = TINY | {
        "train.max_steps": 60,
        "train.checkpoint_every": 7,
        "train.precision": "bf16",
        "train.validations": 6,
    }
    actspan.train("petal", packed, tmp_path / "undisturbed", nproc=2, overrides=keys)
    out = tmp_path / "killed"
    arguments = "train", "petal", "--data", packed, "--out", out, "--nproc", 2, *as_arguments(keys)
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE) as process:
        wait_until(
            lambda: (out / "history.jsonl").exists() and (out / "history.jsonl").read_text().count("\n") >= 25
        )
        process.send_signal(signal.SIGKILL)
        process.communicate(timeout=30)  # The pipe closes only when the ranks have gone too.
    assert not (out / "metrics.json").exists()
    run_id = json.loads((out / "tracking.json").read_text())["run_id"]

    assert "Resuming after step" in run(*arguments).stderr
    assert losses(out) == losses(tmp_path / "undisturbed")
    assert (out / "model/model.safetensors").read_bytes() == (
        tmp_path / "undisturbed/model/model.safetensors"
    ).read_bytes()
    assert sorted(metric.step for metric in MlflowClient().get_metric_history(run_id, "loss")) == list(
        range(1, 61)
    )


def test_torchrun_runs_the_same_command(packed, reference, tmp_path):
    rendezvous = "--master-addr", "127.0.0.1", "--master-port", str(free_ports(1)[0])
    arguments = command("train", "petal", "--data", packed, "--out", tmp_path, *as_arguments(KEYS))[1:]
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *rendezvous
    assert subprocess.check_output([*torchrun, *arguments], text=True, timeout=300).count("Test: mAP") == 1
    assert_same_run(tmp_path, reference)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_non_finite_loss_stops_the_run_and_names_the_video(inputs, tmp_path, ranks):
    file = inputs.folder / "maps/v.07.npy"
    np.save(file, np.sign(np.load(file)) * np.float32(3e38))
    inputs.pack(tmp_path / "data")
    keys = TINY | {"model.standardise": False, "train.batch_size": 2}
    arguments = "--data", tmp_path / "data", "--out", tmp_path / "run", "--nproc", ranks, *as_arguments(keys)
    message = run("train", "petal", *arguments, succeeds=False).stderr.splitlines()[-1]
    assert message.startswith(
        f"Error: The loss is not finite at step {len(history(tmp_path / 'run')) + 1}, on videos "
    )
    assert "'v.07'" in message
    assert not (tmp_path / "run/model").exists()
    run_id = json.loads((tmp_path / "run/tracking.json").read_text())["run_id"]
    assert MlflowClient().get_run(run_id).info.status == "FAILED"


def test_a_flipped_byte_on_one_rank_ends_them_all_with_the_cause(inputs, tmp_path):
    inputs.pack(tmp_path / "data")
    with (tmp_path / "data/shard-000000.tar").open("r+b") as shard:
        shard.seek(600)
        shard.write(b"?")
    arguments = "--data", tmp_path / "data", "--out", tmp_path / "run", "--nproc", 2, *as_arguments(TINY)
    assert (
        "shard-000000.tar: video 'v.00' fails its checksum"
        in run("train", "petal", *arguments, succeeds=False).stderr
    )

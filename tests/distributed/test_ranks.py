"""Real ranks: the result must not depend on how the work is divided."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from safetensors.numpy import load_file

from tests.making import TINY, as_arguments, history, losses, run, train_together
from tests.servers import free_ports, started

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


def test_both_stages_of_pmil_give_one_result_with_dropout_on(packed, tmp_path):
    """A batch of 2 leaves a third rank idle. One of 4 holds a pair, which must stay together."""
    keys = {
        "train.max_steps": 15,
        "train.precision": "fp32",
        "evaluate.choose_decoding": False,
        "data.test": None,
    }
    cases = [(4, stage, 1) for stage in range(4)] + [(2, 3, 2)]
    for ranks in (1, 2, 3):
        runs = {
            tmp_path / f"{ranks}-{batch}-{stage}": {
                "train.batch_size": batch,
                "train.zero_stage": stage,
                "train.accumulation": passes,
            }
            for batch, stage, passes in cases
        }
        train_together(
            ranks,
            [
                {"recipe": "pmil", "data": packed, "out": out, "overrides": keys | own}
                for out, own in runs.items()
            ],
        )
        for out, own in runs.items():
            alone = tmp_path / {4: "1-4-0", 2: "1-2-3"}[own["train.batch_size"]]
            for name in ("smil", "."):
                np.testing.assert_allclose(
                    losses(out / name), losses(alone / name), rtol=1e-3, err_msg=str(out)
                )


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


def launched_by(launcher, arguments, port):
    """Each process's command and extra environment."""
    module = ["-m", "actspan", *arguments]
    if launcher == "torchrun":
        meeting = "--master-addr", "127.0.0.1", "--master-port", port
        return [
            ([sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, *meeting, *module], {})
        ]
    if launcher == "deepspeed":
        options = "--num_accelerators", 2, "--master_addr", "127.0.0.1", "--master_port", port, "--module"
        return [([Path(sys.executable).with_name("deepspeed"), *options, *module[1:]], {})]
    step = {"STEP_NUM_TASKS": 2, "STEP_NODELIST": "127.0.0.[1-2]", "JOB_ID": port}
    return [
        (
            [sys.executable, *module],
            {f"SLURM_{k}": str(v) for k, v in (step | {"PROCID": task, "LOCALID": 0}).items()},
        )
        for task in range(2)
    ]


@pytest.mark.parametrize("launcher", ["torchrun", "deepspeed", "slurm"])
def test_launchers_run_the_same_command(packed, reference, tmp_path, launcher):
    arguments = "train", "petal", "--data", packed, "--out", tmp_path, *as_arguments(KEYS)
    with ExitStack() as stack:
        processes = [
            stack.enter_context(started(words, env=os.environ | own, stdout=subprocess.PIPE, text=True))
            for words, own in launched_by(launcher, arguments, free_ports(1)[0])
        ]
        assert "".join(process.communicate(timeout=300)[0] for process in processes).count("Test: mAP") == 1
        assert {process.returncode for process in processes} == {0}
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

import numpy as np
import pytest
import torch

from tests.making import TINY, losses, train_together


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
@pytest.mark.parametrize("recipe", ["petal", "smil"])
def test_a_gpu_gives_the_cpus_losses_with_graphs_or_without(packed, tmp_path, monkeypatch, recipe):
    keys = {key: value for key, value in TINY.items() if recipe == "petal" or key.startswith("train.")}
    keys |= {"train.lr": 3e-4, "train.batch_size": 8, "data.test": None}

    def train(runs):
        jobs = [
            {"recipe": recipe, "data": packed, "out": tmp_path / name, "overrides": keys | own}
            for name, own in runs.items()
        ]
        train_together(1, jobs)

    runs = {f"zero-{stage}": {"train.zero_stage": stage} for stage in range(4)}
    runs |= {"eager": {"train.cuda_graphs": False}, "accumulated": {"train.accumulation": 2}}
    train(runs)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    train({"cpu": {}})
    for name in runs:
        np.testing.assert_allclose(losses(tmp_path / name), losses(tmp_path / "cpu"), rtol=1e-3, err_msg=name)

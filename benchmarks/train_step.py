"""Times an ActionFormer training step at THUMOS14's size, beside the authors' code if you have it.

    python benchmarks/train_step.py THUMOS14.json [--peer ACTIONFORMER_CHECKOUT] [KEY=VALUE...]

The features are random. The videos' lengths and segments are real: 8 at evenly spaced quantiles of
the training set. Our time is a whole step of `actspan train`, reading shards included. The peer's is
its forward pass, backward pass, clipping, AdamW and EMA, on tensors that are already in memory.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
import types
from pathlib import Path

import numpy as np

import actspan
from actspan.cli.arguments import parse_overrides
from actspan.datasets.dataset import Dataset
from actspan.models.supervised.clips import clip_of
from actspan.models.supervised.config import AugmentConfig, ModelConfig

VIDEOS, BATCH, WIDTH, STRIDE, WINDOW = 8, 2, 2048, 4, 16
STEPS_PER_EPOCH = VIDEOS // BATCH
UNTIMED_EPOCHS = 2  # on both sides, while kernels are generated and the heap grows


def snippets(entry):
    return (round(entry["duration"] * entry["fps"]) - WINDOW) // STRIDE + 1


def write_workload(annotations, folder):
    database = json.loads(annotations.read_text())["database"]
    training = [video for video, entry in database.items() if entry["subset"].lower() == "validation"]
    training.sort(key=lambda video: snippets(database[video]))
    chosen = [training[int((i + 0.5) * len(training) / VIDEOS)] for i in range(VIDEOS)]
    (folder / "features").mkdir()
    random = np.random.default_rng(0)
    for video in chosen:
        np.save(folder / "features" / video, random.random((snippets(database[video]), WIDTH), np.float32))
    return {video: database[video] for video in chosen}


def our_seconds(annotations, folder, epochs, overrides):
    actspan.pack(
        annotations, folder / "features", folder / "data", stride=STRIDE, window=WINDOW, skip_missing=True
    )
    actspan.train(
        "actionformer-thumos14",
        folder / "data",
        folder / "run",
        overrides={"data.test": None, "train.epochs": UNTIMED_EPOCHS + epochs, **overrides},
        tracking_uri=f"sqlite:///{folder}/mlflow.db",
    )
    steps = [json.loads(line) for line in (folder / "run/history.jsonl").read_text().splitlines()]
    return statistics.mean(step["seconds"] for step in steps[-epochs * STEPS_PER_EPOCH :])


def peer_seconds(checkout, folder, epochs):
    import torch

    sys.path.insert(0, str(checkout))
    sys.modules["nms_1d_cpu"] = types.ModuleType("nms_1d_cpu")  # Training never calls the compiled NMS.
    from libs.core import load_config
    from libs.modeling import make_meta_arch
    from libs.utils import ModelEma, make_optimizer

    config = load_config(checkout / "configs/thumos_i3d.yaml")
    model = make_meta_arch(config["model_name"], **config["model"]).train()
    optimiser, average = make_optimizer(model, config["opt"]), ModelEma(model)
    dataset, random = Dataset(folder / "data"), np.random.default_rng(0)
    seconds = []
    for step in range((UNTIMED_EPOCHS + epochs) * STEPS_PER_EPOCH):
        rows = range(step % STEPS_PER_EPOCH, VIDEOS, STEPS_PER_EPOCH)
        batch = [
            {
                "feats": torch.tensor(clip.streams["features"].T).contiguous(),
                "segments": torch.tensor(clip.segments.bounds, dtype=torch.float32),
                "labels": torch.tensor(clip.segments.labels),
            }
            for clip in (clip_of(dataset.read(row), ModelConfig(), AugmentConfig(), random) for row in rows)
        ]
        started = time.perf_counter()
        optimiser.zero_grad(set_to_none=True)
        model(batch)["final_loss"].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        average.update(model)
        seconds.append(time.perf_counter() - started)
    return statistics.mean(seconds[-epochs * STEPS_PER_EPOCH :])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("annotations", type=Path, help="ActionFormer's thumos14.json")
    parser.add_argument("overrides", nargs="*", help="recipe keys, such as train.precision=fp32")
    parser.add_argument("--peer", type=Path, help="a checkout of the authors' code, timed on the CPU")
    parser.add_argument("--epochs", type=int, default=8, help="timed passes over the videos")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        entries = write_workload(arguments.annotations, folder)
        ours = our_seconds(
            arguments.annotations, folder, arguments.epochs, parse_overrides(arguments.overrides)
        )
        mean_snippets = statistics.mean(
            min(snippets(e), AugmentConfig().crop_snippets) for e in entries.values()
        )
        print(f"{VIDEOS} videos, {mean_snippets:.0f} snippets on average, batch {BATCH}")
        print(f"actspan       {ours:.3f} s a step")
        if arguments.peer:
            theirs = peer_seconds(arguments.peer, folder, arguments.epochs)
            print(f"ActionFormer  {theirs:.3f} s a step\nratio         {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()

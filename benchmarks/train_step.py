"""Times an ActionFormer training step at THUMOS14's size, beside the authors' code if you have it.

    python benchmarks/train_step.py THUMOS14.json [--peer ACTIONFORMER_CHECKOUT] [KEY=VALUE...]

The features are random. The videos' lengths and segments are real: 8 at evenly spaced quantiles of
the training set. Our time is a whole step of `actspan train`, reading shards included. The peer's is
its forward pass, backward pass, clipping, AdamW and EMA, on tensors that are already in memory.
"""

import argparse
import json
import sys
import tempfile
import types
from pathlib import Path

import numpy as np
from timing import our_seconds, peer_seconds, report

import actspan
from actspan.cli.arguments import parse_overrides
from actspan.datasets.dataset import Dataset
from actspan.models.supervised.clips import clip_of
from actspan.models.supervised.config import AugmentConfig, ModelConfig

VIDEOS, BATCH, WIDTH, STRIDE, WINDOW = 8, 2, 2048, 4, 16
STEPS_PER_EPOCH = VIDEOS // BATCH
# Untimed and timed steps. Ours settle once kernels exist for most batch sizes; the peer has one size.
OUR_STEPS, PEER_STEPS = (40, 80), (4, 20)


def snippets(entry):
    return (round(entry["duration"] * entry["fps"]) - WINDOW) // STRIDE + 1


def write_features(annotations, folder):
    database = json.loads(annotations.read_text())["database"]
    training = [video for video, entry in database.items() if entry["subset"].lower() == "validation"]
    training.sort(key=lambda video: snippets(database[video]))
    chosen = [training[int((i + 0.5) * len(training) / VIDEOS)] for i in range(VIDEOS)]
    (folder / "features").mkdir()
    random = np.random.default_rng(0)
    for video in chosen:
        np.save(folder / "features" / video, random.random((snippets(database[video]), WIDTH), np.float32))


def authors_seconds(checkout, folder, untimed, timed):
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

    def batch_of(step):
        rows = range(step % STEPS_PER_EPOCH, VIDEOS, STEPS_PER_EPOCH)
        return [
            {
                "feats": torch.tensor(clip.streams["features"].T).contiguous(),
                "segments": torch.tensor(clip.segments.bounds, dtype=torch.float32),
                "labels": torch.tensor(clip.segments.labels),
            }
            for clip in (clip_of(dataset.read(row), ModelConfig(), AugmentConfig(), random) for row in rows)
        ]

    def take_step(batch):
        optimiser.zero_grad(set_to_none=True)
        model(batch)["final_loss"].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        average.update(model)

    return peer_seconds(batch_of, take_step, untimed, timed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("annotations", type=Path, help="ActionFormer's thumos14.json")
    parser.add_argument("overrides", nargs="*", help="recipe keys, such as train.precision=fp32")
    parser.add_argument("--peer", type=Path, help="a checkout of the authors' code, timed on the CPU")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_features(arguments.annotations, folder)
        actspan.pack(
            arguments.annotations,
            folder / "features",
            folder / "data",
            stride=STRIDE,
            window=WINDOW,
            skip_missing=True,
        )
        ours = our_seconds("actionformer-thumos14", folder, *OUR_STEPS, parse_overrides(arguments.overrides))
        report("ActionFormer", ours, arguments.peer and authors_seconds(arguments.peer, folder, *PEER_STEPS))


if __name__ == "__main__":
    main()

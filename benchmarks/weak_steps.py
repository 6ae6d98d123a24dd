"""Times P-MIL and CO2-Net training steps at THUMOS14's size, beside the authors' code if you have it.

    python benchmarks/weak_steps.py THUMOS14.json TRAIN_PROPOSALS.json \\
        [--pmil-peer CHECKOUT] [--co2-peer CHECKOUT] [KEY=VALUE...]

The features are random. Lengths, labels and proposals are real, for all 200 training videos. P-MIL is
timed over whole epochs after the first, in which actspan pools each proposal once.
"""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from timing import our_seconds, peer_seconds, report

import actspan
from actspan.cli.arguments import parse_overrides
from actspan.datasets.dataset import Dataset
from actspan.datasets.plan import plan_for
from actspan.models.weak.smil import sample_snippets

FPS, STRIDE, WIDTH, CLASSES, BATCH, STEPS_PER_EPOCH = 25, 16, 1024, 20, 10, 20
CO2_UNTIMED, CO2_TIMED = 3, 10


def pack_features(annotations, folder):
    random = np.random.default_rng(0)
    streams = {stream: folder / stream for stream in ("rgb", "flow")}
    for location in streams.values():
        location.mkdir()
        for video, entry in json.loads(annotations.read_text())["database"].items():
            if entry["subset"].lower() == "validation":
                np.save(
                    location / video,
                    random.random((int(entry["duration"] * FPS) // STRIDE, WIDTH), np.float32),
                )
    actspan.pack(
        annotations, streams, folder / "data", stride=STRIDE, window=STRIDE, fps=FPS, skip_missing=True
    )


def peer_module(checkout):
    """The checkout's `model.py`, kept on the CPU."""
    torch.set_default_tensor_type = lambda _: None
    torch.Tensor.cuda = lambda tensor: tensor
    sys.modules.pop("model", None)
    sys.path.insert(0, str(checkout))
    return importlib.import_module("model")


def authors_seconds(model, loss_of, dataset, pairs, untimed, timed):
    optimiser = torch.optim.Adam(model.parameters(), 5e-5, weight_decay=1e-3)
    plan = plan_for(dataset, np.arange(len(dataset)), BATCH, 0, pairs)

    def batch_of(step):
        samples = [dataset.read(row) for group in plan.groups(step) for row in group]
        features = [torch.tensor(np.concatenate(list(sample.streams.values()), 1)) for sample in samples]
        labels = torch.tensor(
            [[float(label in sample.labels) for label in range(CLASSES)] for sample in samples]
        )
        if pairs:
            features = torch.stack(
                [own[sample_snippets(len(own), 500, plan.random(step, 0))] for own in features]
            )
        return [sample.video for sample in samples], features, labels

    def take_step(batch):
        optimiser.zero_grad()
        loss_of(*batch).backward()
        optimiser.step()

    return peer_seconds(batch_of, take_step, untimed, timed)


def pmil_seconds(checkout, dataset, proposal_file):
    module = peer_module(checkout)
    options = importlib.import_module("options").parser.parse_args([])
    model = module.P_MIL(options)
    proposals = {
        video: torch.tensor([[round(edge * FPS / STRIDE, 2) for edge in one["segment"]] for one in found])
        for video, found in json.loads(proposal_file.read_text())["results"].items()
    }

    def loss_of(videos, features, labels):
        own = [proposals[video] for video in videos]
        return model.criterion(model(features, own), labels, own, 1, options)["loss_total"]

    return authors_seconds(model, loss_of, dataset, 0, 2, STEPS_PER_EPOCH)


def co2_seconds(checkout, dataset):
    weights = {"alpha1": 0.8, "alpha2": 0.8, "alpha3": 1, "alpha4": 1}
    options = SimpleNamespace(
        AWM="BWA_fusion_dropout_feat_v2", dropout_ratio=0.7, reduce_ratio=16, k=7, **weights
    )
    model = peer_module(checkout).CO2(2 * WIDTH, CLASSES, opt=options)

    def loss_of(_, features, labels):
        return model.criterion(model(features), labels, opt=options)

    return authors_seconds(model, loss_of, dataset, 3, CO2_UNTIMED, CO2_TIMED)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("annotations", type=Path, help="ActionFormer's thumos14.json")
    parser.add_argument("proposals", type=Path, help="the training proposals released with P-MIL")
    parser.add_argument("overrides", nargs="*", help="recipe keys, such as train.precision=fp32")
    parser.add_argument("--pmil-peer", type=Path)
    parser.add_argument("--co2-peer", type=Path)
    arguments = parser.parse_intermixed_args()
    keys = parse_overrides(arguments.overrides)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pack_features(arguments.annotations, folder)
        dataset = Dataset(folder / "data")
        ours = our_seconds(
            "pmil-thumos14",
            folder,
            STEPS_PER_EPOCH,
            4 * STEPS_PER_EPOCH,
            keys,
            proposals=[arguments.proposals],
        )
        report(
            "P-MIL",
            ours,
            arguments.pmil_peer and pmil_seconds(arguments.pmil_peer, dataset, arguments.proposals),
        )
        ours = our_seconds("smil-thumos14", folder, CO2_UNTIMED, CO2_TIMED, keys)
        report("CO2-Net", ours, arguments.co2_peer and co2_seconds(arguments.co2_peer, dataset))


if __name__ == "__main__":
    main()

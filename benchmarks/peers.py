"""Times the authors' code, from your checkout. Its batches are in memory before the clock starts."""

import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import torch
from timing import cores, mean_seconds
from torch import nn

from actspan.datasets.dataset import Dataset
from actspan.datasets.plan import plan_for
from actspan.models.supervised.clips import clip_of
from actspan.models.weak.smil import sample_snippets
from actspan.temporal.segments import positions_within
from actspan.workflows.recipe import build_recipe
from actspan.workflows.recipe_files import requested_keys

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CONFIGS = {"actionformer-activitynet13": "anet_tsp.yaml"}
PADDED_SNIPPETS, SLOTS = 2304, 7


def recognised(checkout):
    if (checkout / "libs/modeling/meta_archs.py").exists():
        return "ActionFormer"
    source = (checkout / "model.py").read_text() if (checkout / "model.py").exists() else ""
    for name, mark in (("P-MIL", "class P_MIL"), ("CO2-Net", "class CO2")):
        if mark in source:
            return name
    sys.exit(f"{checkout} is not a checkout of ActionFormer, P-MIL or CO2-Net.")


def autocast(precision):
    return torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16")


def batches(data, batch_size, steps, pairs=0):
    """The same videos as actspan's."""
    dataset = Dataset(data)
    plan = plan_for(dataset, np.arange(len(dataset)), batch_size, 0, pairs)
    return ([dataset.read(row) for group in plan.groups(step) for row in group] for step in range(steps))


def actionformer(checkout, recipe, **changes):
    sys.path[:0] = checkout, f"{checkout}/libs/utils"  # The second is where its compiled NMS is built.
    np.float = float
    config = importlib.import_module("libs.core").load_config(
        f"{checkout}/configs/{CONFIGS.get(recipe, 'thumos_i3d.yaml')}"
    )
    model = importlib.import_module("libs.modeling").make_meta_arch(
        config["model_name"], **config["model"] | changes
    )
    return model.to(DEVICE), config, importlib.import_module("libs.utils")


class PaddedSubjects(nn.Module):
    """PETAL's authors released no code. This is SA-SAM as one would first write it, on every slot."""

    def __init__(self, width, depth):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, width // 64, 4 * width, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(depth)
        )

    def forward(self, video):
        tokens, is_empty = video["tokens"].to(DEVICE), video["is_empty"].to(DEVICE)
        for layer in self.layers:
            tokens = layer(tokens, src_key_padding_mask=is_empty)
        return video | {"feats": tokens[: video["feats"].shape[1], 0].T.float()}


def as_video(clip):
    video = {
        "feats": torch.tensor(clip.streams["features"].T).contiguous(),
        "segments": torch.tensor(clip.segments.bounds, dtype=torch.float32),
        "labels": torch.tensor(clip.segments.labels),
    }
    if clip.subjects:
        counts = clip.subjects.counts
        tokens = np.zeros((PADDED_SNIPPETS, SLOTS, len(video["feats"])), np.float32)
        tokens[: clip.snippets, 0] = clip.streams["features"]
        tokens[np.repeat(np.arange(len(counts)), counts), 1 + positions_within(counts)] = clip.subjects.tokens
        is_empty = np.arange(SLOTS) > np.pad(counts, (0, PADDED_SNIPPETS - len(counts)))[:, None]
        video |= {"tokens": torch.from_numpy(tokens), "is_empty": torch.from_numpy(is_empty)}
    return video


def supervised_step(checkout, recipe, data, precision, untimed, timed):
    ours, random = build_recipe(requested_keys(recipe)), np.random.default_rng(0)
    width = Dataset(data).manifest.features.width
    model, config, utilities = actionformer(
        checkout, recipe, input_dim=width, head_num_layers=ours.model.head_convolutions
    )
    optimiser = utilities.make_optimizer(model, config["opt"])
    if ours.method == "petal":
        model.subjects = PaddedSubjects(width, ours.model.subject_depth).to(DEVICE)
        optimiser.add_param_group({"params": model.subjects.parameters()})
    average = utilities.ModelEma(model)

    def step(videos):
        optimiser.zero_grad(set_to_none=True)
        with autocast(precision):
            loss = model(list(map(model.subjects, videos)) if ours.method == "petal" else videos)[
                "final_loss"
            ]
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        average.update(model)

    videos = (
        [as_video(clip_of(sample, ours.model, ours.augment, random)) for sample in samples]
        for samples in batches(data, ours.train.batch_size, untimed + timed)
    )
    return mean_seconds(step, videos, untimed)


@torch.no_grad()
def prediction(checkout, recipe, data):
    ours, dataset = build_recipe(requested_keys(recipe)), Dataset(data)
    changes = {} if ours.model.resize_to else {"max_buffer_len_factor": 64}
    model = actionformer(checkout, recipe, **changes)[0].eval()
    timing = {"video_id": "", "fps": 30, "duration": 1e5, "feat_stride": 4, "feat_num_frames": 16}
    clips = (clip_of(dataset.read(row), ours.model, ours.augment) for row in [0, *range(len(dataset))])
    return mean_seconds(model, ([as_video(clip) | timing] for clip in clips), untimed=1)


def scoring(checkout, detections, truth):
    """The call alone, on detections that it has already read."""
    sys.path.insert(0, f"{checkout}/libs/utils")
    np.float = float
    metrics = importlib.import_module("metrics")
    evaluator = metrics.ANETdetection(truth, "test", np.linspace(0.1, 0.7, 7), num_workers=cores())
    results = json.loads(Path(detections).read_text())["results"]
    rows = [
        (video, *one["segment"], one["label_id"], one["score"])
        for video, own in results.items()
        for one in own
    ]
    columns = dict(
        zip(
            ("video-id", "t-start", "t-end", "label", "score"),
            map(np.array, zip(*rows, strict=True)),
            strict=True,
        )
    )
    with joblib.parallel_config("multiprocessing"):  # Forked workers have `np.float` too.
        return mean_seconds(evaluator.evaluate, [columns], untimed=0)


def mil_step(checkout, recipe, data, precision, untimed, timed, proposals=None):
    if DEVICE == "cpu":
        torch.set_default_tensor_type = lambda _: None
        torch.Tensor.cuda = lambda tensor: tensor
    sys.path.insert(0, checkout)
    module, random = importlib.import_module("model"), np.random.default_rng(0)
    if proposals:
        options = importlib.import_module("options").parser.parse_args([])
        model, results = module.P_MIL(options), json.loads(Path(proposals).read_text())["results"]
    else:
        weights = {"alpha1": 0.8, "alpha2": 0.8, "alpha3": 1, "alpha4": 1}
        options = SimpleNamespace(
            AWM="BWA_fusion_dropout_feat_v2", dropout_ratio=0.7, reduce_ratio=16, k=7, **weights
        )
        model = module.CO2(2048, 20, opt=options)
    optimiser = torch.optim.Adam(model.to(DEVICE).parameters(), 5e-5, weight_decay=1e-3)

    def batch_of(samples):
        features = [np.concatenate(list(sample.streams.values()), 1) for sample in samples]
        labels = torch.tensor([[float(label in sample.labels) for label in range(20)] for sample in samples])
        if not proposals:
            return (
                torch.from_numpy(np.stack([own[sample_snippets(len(own), 500, random)] for own in features])),
                labels,
                None,
            )
        bounds = [
            np.round([one["segment"] for one in results[sample.video]] * np.array(25 / 16), 2)
            for sample in samples
        ]
        return (
            list(map(torch.from_numpy, features)),
            labels,
            [torch.tensor(own, dtype=torch.float32) for own in bounds],
        )

    def step(batch):
        features, labels, bounds = batch
        labels, bounds = labels.to(DEVICE), bounds and [own.to(DEVICE) for own in bounds]
        optimiser.zero_grad()
        with autocast(precision):
            if proposals:
                outputs = model([own.to(DEVICE) for own in features], bounds)
                loss = model.criterion(outputs, labels, bounds, 1, options)["loss_total"]
            else:
                loss = model.criterion(model(features.to(DEVICE)), labels, opt=options)
        loss.backward()
        optimiser.step()

    return mean_seconds(
        step, map(batch_of, batches(data, 10, untimed + timed, 0 if proposals else 3)), untimed
    )

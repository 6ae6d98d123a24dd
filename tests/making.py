"""Small synthetic inputs, and ways to run the product on them."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import actspan
from actspan import storage
from actspan.distributed.launch import launch
from actspan.models.method import Draw
from actspan.models.supervised.config import SupervisedConfig
from actspan.models.supervised.method import Supervised
from actspan.temporal.sample import FeatureSpec, Sample, Subjects
from actspan.temporal.segments import Segments
from actspan.temporal.timeline import Timing

FPS, STRIDE, WINDOW = 10, 5, 10
TIMING = Timing(stride_frames=STRIDE, window_frames=WINDOW, fps=FPS)
TINY = {
    "model.width": 16,
    "model.levels": 3,
    "model.subject_depth": 2,
    "model.subject_width": 16,
    "train.precision": "fp32",
    "train.batch_size": 4,
    "train.lr": 3e-3,
    "train.max_steps": 12,
    "train.validations": 2,
}


@dataclass
class Inputs:
    folder: Path
    database: dict

    def pack(self, out, **changes):
        (self.folder / "annotations.json").write_text(json.dumps({"database": self.database}))
        settings = {
            "features": {"maps": self.folder / "maps", "audio": self.folder / "audio"},
            "stride": STRIDE,
            "window": WINDOW,
            "boxes": self.folder / "boxes.csv",
            "frame_size": "40x30",
            "shard_mib": 0.05,
        }
        return actspan.pack(self.folder / "annotations.json", out=out, **settings | changes)


def make_inputs(folder):
    """18 videos with dots in their ids. `v.00` has one snippet, and `v.01` has no action."""
    random = np.random.default_rng(0)
    database, lines = {}, ["video,frame,x1,y1,x2,y2,score"]
    for stream in ("maps", "audio"):
        (folder / stream).mkdir(parents=True)
    for number, subset in enumerate(["train"] * 12 + ["val"] * 3 + ["test"] * 3):
        video, snippets = f"v.{number:02d}", int(random.integers(30, 70)) if number else 1
        maps, actions = random.normal(size=(snippets, 3, 4, 8)).astype(np.float32), []
        for label, start in enumerate(range(3, snippets - 10, 22) if number > 1 else []):
            stop = start + int(random.integers(3, 10))
            maps[start:stop, ..., label % 2] += 2
            actions.append(
                {"label": ["jump", "run"][label % 2], "segment": [start / 2 + 0.25, stop / 2 + 0.25]}
            )
        np.save(folder / "maps" / f"{video}.npy", maps)
        np.savez(
            folder / "audio" / f"{video}.npz", feats=random.normal(size=(snippets, 5)).astype(np.float16)
        )
        for snippet in range(snippets):
            for x, y in random.integers(0, 15, (random.integers(0, 4), 2)):
                lines.append(f"{video},{snippet * STRIDE + WINDOW // 2},{x},{y},{2 * x + 5},{y + 12.5},0.9")
        duration = ((snippets - 1) * STRIDE + WINDOW) / FPS
        database[video] = {"subset": subset, "fps": FPS, "duration": duration, "annotations": actions}
    (folder / "boxes.csv").write_text("\n".join(lines) + "\n")
    return Inputs(folder, database)


def random_sample(random, snippets, width=8, max_subjects=8):
    counts = random.integers(0, max_subjects + 1, snippets)
    tokens = random.normal(size=(counts.sum(), width)).astype(np.float32)
    timeline = TIMING.timeline("video", snippets, None, None)
    bounds = np.sort(random.uniform(0, timeline.duration_seconds, (3, 2)))
    return Sample(
        f"video of {snippets}",
        timeline,
        {"x": random.normal(size=(snippets, width)).astype(np.float32)},
        Subjects(counts, tokens, np.zeros((len(tokens), 4))),
        Segments.of(bounds, [0, 1, 2]),
    )


def small_method(method="petal", width=8, **model):
    features = FeatureSpec(streams={"x": width}, timing=TIMING, snippet_seconds=0.5, subject_stream="x")
    return Supervised(
        SupervisedConfig(method=method, model={"width": 16, "subject_depth": 2} | model), features, 3
    )


def draws(samples):
    return [Draw(sample, np.random.default_rng(slot)) for slot, sample in enumerate(samples)]


def command(*arguments):
    return [sys.executable, "-m", "actspan", *map(str, arguments)]


def run(*arguments, succeeds=True, **options):
    result = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)
    assert (result.returncode == 0) == succeeds, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def train_together(ranks, jobs):
    """Each job holds the arguments of `actspan.train`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        launch("tests.several_runs", json.dumps(jobs, default=str), ranks)


def as_arguments(keys):
    return [f"{key}={value}" for key, value in keys.items()]


def history(run_folder):
    return [json.loads(line) for line in storage.read(storage.join(run_folder, "history.jsonl")).splitlines()]


def losses(run_folder):
    return [record["loss"] for record in history(run_folder)]

"""Times `pack`, `predict` and `evaluate` on synthetic input of a usual size, and of ten times that.

    python benchmarks/scaling.py

Each is the whole command, start-up included. The model has THUMOS14's size, and one step of training.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import actspan

FPS, STRIDE, WINDOW, WIDTH, CLASSES = 30, 4, 16, 2048, 20
TIMING = "--stride", STRIDE, "--window", WINDOW


def measure(title, *command):
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    print(
        f"| {title} | {time.perf_counter() - started:.1f} s | {usage.ru_maxrss / 2**20:.2f} GiB |", flush=True
    )


def write_videos(folder, videos, snippets):
    (folder / "features").mkdir(parents=True)
    random, database = np.random.default_rng(0), {}
    duration = ((snippets - 1) * STRIDE + WINDOW) / FPS
    for video in range(videos):
        np.save(folder / "features" / str(video), random.random((snippets, WIDTH), np.float32))
        starts = random.uniform(0, duration - 5, CLASSES).tolist()
        actions = [{"label": f"c{i}", "segment": [start, start + 4]} for i, start in enumerate(starts)]
        database[video] = {"subset": "train", "fps": FPS, "duration": duration, "annotations": actions}
    (folder / "a.json").write_text(json.dumps({"database": database}))


def write_detections(file, videos, count):
    random = np.random.default_rng(0)
    results = {
        video: [
            {"label": f"c{i % CLASSES}", "score": score, "segment": [150 * start, 150 * start + 4]}
            for i, (start, score) in enumerate(random.random((count // videos, 2)).tolist())
        ]
        for video in range(videos)
    }
    file.write_text(json.dumps({"results": results}))


def main(root):
    command = sys.executable, "-m", "actspan"
    for videos in (20, 200):
        folder, size = root / str(videos), f"{videos * 1200 * WIDTH * 4 / 1e9:.1f} GB"
        write_videos(folder, videos, 1200)
        measure(
            f"Copying {size}, with a sync",
            "sh",
            "-c",
            'cp -r "$0"/features "$0"/copy && sync "$0"/copy/*',
            folder,
        )
        measure(
            f"`pack`, {size}",
            *command,
            "pack",
            folder / "a.json",
            "--features",
            folder / "features",
            *TIMING,
            "--out",
            folder / "data",
        )
        write_detections(folder / "d.json", videos, 5000 * videos)
        measure(
            f"`evaluate`, {5000 * videos:,} detections",
            *command,
            "evaluate",
            folder / "d.json",
            "--truth",
            folder / "a.json",
        )
    keys = {"train.max_steps": 1, "model.width": 512, "model.levels": 6, "data.validation": None}
    model = actspan.train(
        "actionformer", root / "20/data", root / "run", overrides=keys, tracking_uri=f"sqlite:///{root}/m.db"
    ).model
    for minutes in (12, 120):
        write_videos(root / f"long-{minutes}", 1, minutes * 60 * FPS // STRIDE)
        measure(
            f"`predict`, a video of {minutes} minutes",
            *command,
            "predict",
            model,
            root / f"long-{minutes}/features",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

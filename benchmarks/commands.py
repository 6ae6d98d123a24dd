"""Times whole commands, and their Python calls, on synthetic input of three sizes.

python benchmarks/commands.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from timing import called, command, header, mean_seconds, row, training, whole

import actspan

FPS, STRIDE, WINDOW, WIDTH, CLASSES = 30, 4, 16, 2048, 20
SCALES = 0.1, 1, 10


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
    whole("sync")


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


def call_seconds(name, arguments, options):
    return mean_seconds(lambda function: function(*arguments, **options), [getattr(actspan, name)], 0)


def both(name, *arguments, **options):
    """The first argument, and for `predict` the second, have no option's name."""
    flags = [part for key, value in options.items() for part in (f"--{key}", value)]
    run = command(name, *arguments, *flags)
    if name == "pack":
        shutil.rmtree(options["out"])
        whole("sync")
    call = called(call_seconds, name=name, arguments=arguments, options=options)
    return f"{run.seconds:.1f} s ({call.seconds:.1f} s), {run.gib:.2f} GiB"


def measured_at(folder, scale, model):
    videos, labels = round(20 * scale), folder / "a.json"
    write_videos(folder, videos, 1200)
    write_detections(folder / "d.json", videos, 5000 * videos)
    copy = whole("sh", "-c", 'cp -r --reflink=never "$0"/features "$0"/copy && sync "$0"/copy/*', folder)
    shutil.rmtree(folder / "copy")
    cells = {
        "Copying 0.2 GB, with a sync": f"{copy.seconds:.1f} s",
        "`pack`, 0.2 GB": both(
            "pack", labels, features=folder / "features", out=folder / "data", stride=STRIDE, window=WINDOW
        ),
        "`evaluate`, 100,000 detections": both("evaluate", folder / "d.json", truth=labels),
        "`report`, the same": both("report", folder / "d.json", truth=labels, out=folder / "report.html"),
    }
    if not model.exists():
        keys = {
            "model.width": 512,
            "model.levels": 6,
            "data.validation": "null",
            "decode.caps_per_snippets": 2304,
        }
        training("actionformer", folder / "data", model.parent, 0, 1, keys)
    write_videos(folder / "long", 1, round(scale * 3600 * FPS / STRIDE))
    cells["`predict`, a video of an hour"] = both("predict", model, folder / "long/features")
    shutil.rmtree(folder)
    return cells


if __name__ == "__main__":
    print(f"`--help`: {sorted(command('--help').seconds for _ in range(5))[2]:.2f} s\n")
    with tempfile.TemporaryDirectory() as root:
        columns = [measured_at(Path(root, str(scale)), scale, Path(root, "run/model")) for scale in SCALES]
    header("Command (the Python call), peak memory", "A tenth", "As named", "Ten times")
    for title in columns[0]:
        row(title, *(column[title] for column in columns))

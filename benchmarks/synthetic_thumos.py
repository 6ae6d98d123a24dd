"""Packs synthetic two-stream features for THUMOS14's real durations and segments.

    python benchmarks/synthetic_thumos.py THUMOS14.json OUT

Scores on this data compare methods with each other. They say nothing about THUMOS14 itself.

- An action's middle stands out more than its edges, which draws MIL towards short proposals.
- Its class's context surrounds it, mostly in `rgb`, which draws MIL towards long ones.
- `train` has the 200 training videos' labels and no segment; `test` has the 212 test videos.
  `validation` is every second training video again, with new noise and its segments.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import actspan

FPS, STRIDE, WIDTH = 25, 16, 48
EDGE_STRENGTH, CONTEXT_REACH = 0.35, 1.0
# By stream: the class's motion, any motion, the class's context, and the noise, as lengths of a vector.
STRENGTHS = {"rgb": (2.5, 1.5, 2.5, 7.0), "flow": (3.0, 2.5, 0.7, 7.0)}
NOISE_MEMORY, VIDEO_BIAS = 0.5, 0.3


def unit(random, *shape):
    vectors = random.normal(size=(*shape, WIDTH))
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def envelopes(entry, classes, random):
    """Each class's action and context strength, [snippets, classes]."""
    seconds = (np.arange(max(1, int(entry["duration"] * FPS) // STRIDE)) + 0.5) * STRIDE / FPS
    action, context = np.zeros((2, len(seconds), classes))
    for annotation in entry["annotations"]:
        (start, end), label = annotation["segment"], annotation["label_id"]
        covered = (
            np.minimum(seconds + STRIDE / FPS / 2, end) - np.maximum(seconds - STRIDE / FPS / 2, start)
        ).clip(0)
        middle = np.sin(np.pi * ((seconds - start) / max(end - start, 1e-3)).clip(0, 1))
        strength = covered * FPS / STRIDE * (EDGE_STRENGTH + (1 - EDGE_STRENGTH) * middle)
        action[:, label] = np.maximum(action[:, label], strength * random.uniform(0.8, 1.6))
        before, after = random.uniform(0, CONTEXT_REACH, 2) * max(end - start, 3)
        context[(seconds > start - before) & (seconds < end + after), label] = 1
    return action, context


def noise(random, snippets):
    values = random.normal(size=(snippets, WIDTH))
    for row in range(1, snippets):
        values[row] = NOISE_MEMORY * values[row - 1] + (1 - NOISE_MEMORY**2) ** 0.5 * values[row]
    return (values + VIDEO_BIAS * random.normal(size=WIDTH)) / WIDTH**0.5


def main(annotations, out):
    real = json.loads(Path(annotations).read_text())["database"]
    classes = 1 + max(action["label_id"] for entry in real.values() for action in entry["annotations"])
    training = sorted(video for video, entry in real.items() if entry["subset"].lower() == "validation")
    videos = [(video, video, "train" if video in training else "test") for video in sorted(real)]
    videos += [(f"{video}_again", video, "validation") for video in training[::2]]
    random = np.random.default_rng(0)
    looks = {stream: (unit(random, classes), unit(random), unit(random, classes)) for stream in STRENGTHS}
    database = {}
    with tempfile.TemporaryDirectory() as name:
        folders = {stream: Path(name, stream) for stream in STRENGTHS}
        for video, original, subset in videos:
            entry = real[original]
            action, context = envelopes(entry, classes, random)
            for stream, (motions, any_motion, contexts) in looks.items():
                parts = (
                    action @ motions,
                    action.max(1)[:, None] * any_motion,
                    context @ contexts,
                    noise(random, len(action)),
                )
                folders[stream].mkdir(exist_ok=True)
                np.save(folders[stream] / video, np.tensordot(STRENGTHS[stream], parts, 1).astype(np.float32))
            labels = {"labels": sorted({annotation["label"] for annotation in entry["annotations"]})}
            known = labels if subset == "train" else {"annotations": entry["annotations"]}
            database[video] = {"subset": subset, "duration": entry["duration"], **known}
        Path(name, "annotations.json").write_text(json.dumps({"database": database}))
        print(
            actspan.pack(Path(name, "annotations.json"), folders, out, stride=STRIDE, window=STRIDE, fps=FPS)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

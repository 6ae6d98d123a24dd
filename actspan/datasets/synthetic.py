"""Synthetic scenes in which the background misleads, after the slide in PETAL's Figure 1.

Each scene shows a prop, such as a slide, and a few people who use it only now and then. Things in the
background move as the people do, so the frame's average hardly tells when; the people's own cells do.
"""

import io
import json
from dataclasses import dataclass

import numpy as np

from actspan import storage
from actspan.storage import Location

CLASSES = ("climbing", "sliding", "swinging")
VIDEOS = {"train": 64, "validation": 12, "test": 24}
FPS, STRIDE_FRAMES, WINDOW_FRAMES = 16, 8, 16
CELLS, CELL_PIXELS, CHANNELS = 6, 32, 32
FRAME_SIZE = f"{CELLS * CELL_PIXELS}x{CELLS * CELL_PIXELS}"
ACTION_SNIPPETS = (5, 20)
NOISE = 0.5


@dataclass(frozen=True)
class _Looks:
    person: np.ndarray  # [channels]
    props: np.ndarray  # [classes, channels]
    motions: np.ndarray  # [classes, channels]


def write_scenes(folder: Location, seed: int = 0) -> None:
    """Writes `annotations.json`, `boxes.csv` and `maps/`, as a user would bring them."""
    random = np.random.default_rng(seed)
    looks = _Looks(random.normal(size=CHANNELS), *random.normal(size=(2, len(CLASSES), CHANNELS)))
    database, box_lines = {}, ["video,frame,x1,y1,x2,y2,score"]
    for subset, count in VIDEOS.items():
        for number in range(count):
            video = f"{subset}_{number:03d}"
            maps, actions, boxes = _scene(random, looks)
            content = io.BytesIO()
            np.save(content, maps.astype(np.float16))
            storage.write(storage.join(folder, "maps", f"{video}.npy"), content.getbuffer())
            box_lines += [f"{video},{frame},{','.join(map(str, corners))},1" for frame, *corners in boxes]
            database[video] = {
                "subset": subset,
                "fps": FPS,
                "duration": ((len(maps) - 1) * STRIDE_FRAMES + WINDOW_FRAMES) / FPS,
                "annotations": [
                    {
                        "label": CLASSES[label],
                        "segment": [_frame(start - 0.5) / FPS, _frame(stop - 0.5) / FPS],
                    }
                    for label, start, stop in actions
                ],
            }
    storage.write(storage.join(folder, "boxes.csv"), "\n".join(box_lines).encode())
    storage.write(storage.join(folder, "annotations.json"), json.dumps({"database": database}).encode())


def _scene(
    random: np.random.Generator, looks: _Looks
) -> tuple[np.ndarray, list[tuple[int, int, int]], list[list[int]]]:
    snippets = int(random.integers(64, 160))
    label = int(random.integers(len(CLASSES)))
    maps = NOISE * random.normal(size=(snippets, CELLS, CELLS, CHANNELS)) + looks.props[label] / 2
    decoy, *people = (
        divmod(cell, CELLS) for cell in random.permutation(CELLS**2)[: random.integers(2, 5)].tolist()
    )

    for start, stop in _bursts(random, snippets):  # an empty swing in the wind
        maps[start:stop, decoy[0], decoy[1]] += looks.motions[label]
    actions = []
    for start, stop in _bursts(random, snippets):
        row, column = people[random.integers(len(people))]
        maps[start:stop, row, column] += looks.motions[label]
        actions.append((label, start, stop))

    boxes = []
    for row, column in people:
        maps[:, row, column] += looks.person
        corners = [CELL_PIXELS * edge for edge in (column, row, column + 1, row + 1)]
        detected = np.flatnonzero(random.random(snippets) > 0.05)  # Detectors miss some.
        boxes += [[int(_frame(snippet)), *corners] for snippet in detected.tolist()]
    return maps, actions, boxes


def _bursts(random: np.random.Generator, snippets: int) -> list[tuple[int, int]]:
    edges = np.cumsum(random.integers([4, ACTION_SNIPPETS[0]], [40, ACTION_SNIPPETS[1]], size=(snippets, 2)))
    return [(start, stop) for start, stop in edges.reshape(-1, 2).tolist() if stop < snippets]


def _frame(snippet: float) -> float:
    return snippet * STRIDE_FRAMES + WINDOW_FRAMES / 2

"""PETAL's SA-DRM: rank each snippet's people by area, and pool a token for each from its map."""

import numpy as np

from actspan.datasets.boxes import FrameBoxes, area
from actspan.temporal.sample import MAX_SUBJECTS
from actspan.temporal.segments import positions_within
from actspan.temporal.timeline import Timeline

# RoIAlign's 7 bins a side, with 2 samples in each.
SAMPLES_PER_SIDE = 14


def rank_subjects(boxes: FrameBoxes, timeline: Timeline, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """`subjects_near` each snippet's centre, in a video with a steady frame rate."""
    centres = np.floor(timeline.to_seconds(np.arange(timeline.snippets)) * fps + 1e-6)
    return subjects_near(boxes, centres, timeline.step_seconds * fps / 2)


def subjects_near(
    boxes: FrameBoxes, centres: np.ndarray, reach_frames: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each centre frame's number of subjects [snippets], and their corners [subjects, 4], largest first.

    A frame that has none takes those of the nearest within reach that does.
    """
    first = np.searchsorted(boxes.frames, centres[0] - reach_frames - 1)
    stop = np.searchsorted(boxes.frames, centres[-1] + reach_frames + 1, side="right")
    box_frames, corners = boxes.frames[first:stop], boxes.corners[first:stop]
    if not len(box_frames):
        return np.zeros(len(centres), np.int64), corners
    frames, firsts, counts = np.unique(box_frames, return_index=True, return_counts=True)
    nearest = np.searchsorted((frames[:-1] + frames[1:]) / 2, centres)
    in_reach = np.abs(frames[nearest] - centres) <= reach_frames + 1e-6
    counts = np.minimum(counts[nearest], MAX_SUBJECTS) * in_reach
    # Corners break ties, so that the order of the file's rows does not matter.
    ranked = np.lexsort((*corners.T, -area(corners), box_frames))
    return counts, corners[ranked[np.repeat(firsts[nearest], counts) + positions_within(counts)]]


def pool_maps(maps: np.ndarray, counts: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Averages maps [snippets, H, W, D] over the frame [snippets, D], and over each box [subjects, D].

    Aligned RoIAlign followed by an average is one weight per cell, so both are a single product.
    """
    snippets, height, width, channels = maps.shape
    across = _axis_weights(corners[:, 0], corners[:, 2], width)
    down = _axis_weights(corners[:, 1], corners[:, 3], height)
    weights = np.zeros((snippets, 1 + counts.max(initial=0), height, width), np.float32)
    weights[:, 0] = 1 / (height * width)
    slots = np.repeat(np.arange(snippets), counts), 1 + positions_within(counts)
    weights[slots] = down[:, :, None] * across[:, None, :]
    cells = maps.reshape(snippets, -1, channels).astype(np.float32, copy=False)
    pooled = weights.reshape(snippets, -1, height * width) @ cells
    return pooled[:, 0], pooled[slots]


def _axis_weights(low: np.ndarray, high: np.ndarray, cells: int) -> np.ndarray:
    """[boxes, cells]: each cell's mean share in the linearly interpolated samples along one side."""
    along = (np.arange(SAMPLES_PER_SIDE) + 0.5) / SAMPLES_PER_SIDE
    samples = ((low[:, None] + (high - low)[:, None] * along) * cells - 0.5).clip(0, cells - 1)
    return (1 - np.abs(samples[:, :, None] - np.arange(cells))).clip(0).mean(1)

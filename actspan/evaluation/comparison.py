"""Detections set against the truth. Scores, the report and promotion are all read from this."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from actspan.datasets.annotations import Annotations, Video
from actspan.errors import ActspanError, listing
from actspan.evaluation.detections import ANY_ACTION, Detections, stacked
from actspan.evaluation.matching import match
from actspan.evaluation.protocols import parse_tious, protocol_named
from actspan.temporal.segments import Segments


@dataclass(frozen=True)
class Comparison:
    """Bounds are in seconds. The classes are those that have truth in these videos."""

    protocol: str
    tious: list[float]
    videos: list[Video]
    classes: list[str]
    true: Segments
    true_videos: np.ndarray  # [truths]
    found: Segments  # best first
    found_videos: np.ndarray  # [detections]
    matches: np.ndarray  # [tious, detections]: the truth that each takes, or -1
    notes: list[str]

    @cached_property
    def hits(self) -> np.ndarray:
        return self.matches >= 0

    @cached_property
    def truths(self) -> np.ndarray:
        """[classes]: how many segments are true."""
        return np.bincount(self.true.labels)

    @cached_property
    def by_class(self) -> list[np.ndarray]:
        """Each class's detections, best first."""
        cuts = np.bincount(self.found.labels, minlength=len(self.classes)).cumsum()
        return np.split(np.argsort(self.found.labels, kind="stable"), cuts)[:-1]


def compare(
    detections: Detections, truth: Annotations, protocol: str = "standard", tiou: str | None = None
) -> Comparison:
    """Covers every video of `truth` that is annotated in time. One with no detections has missed all."""
    rules = protocol_named(protocol)
    tious = parse_tious(tiou or rules.default_tiou)
    videos = [video for video in truth.videos if video.segments is not None]
    true, true_videos = stacked({video.id: video.segments for video in videos if video.segments is not None})
    if not true:
        raise ActspanError("The videos to score have no annotated segments.")
    nothing = Segments.of([], [])
    found, found_videos = stacked({video.id: detections.videos.get(video.id, nothing) for video in videos})

    notes, classes = [], truth.classes
    if detections.classes == [ANY_ACTION]:
        notes.append("The detections have no classes, so only their bounds are scored. See --class-scores.")
        classes, true = [ANY_ACTION], replace(true, labels=np.zeros_like(true.labels))
    present, true_labels = np.unique(true.labels, return_inverse=True)
    classes = [classes[label] for label in present]
    place_of = {name: place for place, name in enumerate(classes)}
    labels = np.array([place_of.get(name, -1) for name in detections.classes], np.int64)[found.labels]
    if strays := [detections.classes[label] for label in np.unique(found.labels[labels < 0])]:
        notes.append(f"Left out of the mean, with detections but no truth: {listing(strays)}.")
    if unseen := [classes[label] for label in np.setdiff1d(np.arange(len(classes)), labels)]:
        notes.append(f"AP 0, with truth but no detections: {listing(unseen)}.")

    bounds = rules.detection_bounds(found.bounds)
    spans = {
        video.id: Segments.of(video.ambiguous or [], [0] * len(video.ambiguous or [])) for video in videos
    }
    ambiguous, ambiguous_videos = stacked(spans)
    clear = rules.clear_of_ambiguous(found_videos, bounds, ambiguous_videos, ambiguous.bounds)
    # Equal scores rank by video, start and end, so that the order of a file changes nothing.
    video_ranks = np.argsort(np.argsort([video.id for video in videos]))[found_videos]
    ranked = np.lexsort((bounds[:, 1], bounds[:, 0], video_ranks, -found.scores))
    ranked = ranked[(clear & (labels >= 0))[ranked]]
    true, found = replace(true, labels=true_labels), replace(found, labels=labels)[ranked]
    matches = match(
        found_videos[ranked] * len(classes) + found.labels,
        bounds[ranked],
        true_videos * len(classes) + true.labels,
        rules.truth_bounds(true.bounds),
        tious,
    )
    return Comparison(
        protocol, tious, videos, classes, true, true_videos, found, found_videos[ranked], matches, notes
    )

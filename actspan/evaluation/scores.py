"""Mean average precision, with each class's AP and recall."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from actspan.console import aligned
from actspan.datasets.annotations import Annotations
from actspan.errors import ActspanError, listing
from actspan.evaluation.detections import Detections, stacked
from actspan.evaluation.matching import average_precision, match
from actspan.evaluation.protocols import parse_tious, protocol_named
from actspan.temporal.segments import Segments

# The label that a class-agnostic model gives to everything.
ANY_ACTION = "any action"
VIDEO_LEVEL = "video-level"


@dataclass(frozen=True)
class Scores:
    """In percent. The classes are those that have truth in the scored videos."""

    protocol: str
    tious: list[float]
    subsets: list[str]
    videos: int
    classes: list[str]
    segments: np.ndarray  # [classes]: how many are true
    ap: np.ndarray  # [classes, tious]
    recall: np.ndarray  # [classes, tious]
    best_f1_threshold: float  # the lowest score to keep, for the best F1 over these tIoUs
    notes: list[str]

    @property
    def average(self) -> float:
        return float(self.ap.mean())

    @property
    def headline(self) -> str:
        if self.protocol == VIDEO_LEVEL:
            return f"mAP {self.average:.2f} (video-level: classes only, {self.videos} videos)"
        first, last = self.tious[0], self.tious[-1]
        step = round(self.tious[1] - first, 10) if last > first else 0.1
        span = f"{first:g}" + (f":{last:g}" if last > first else "") + (f":{step:g}" if step != 0.1 else "")
        return f"mAP {self.average:.2f} ({self.protocol}, tIoU {span}, {self.videos} videos)"

    def to_dict(self) -> dict[str, Any]:
        def by_tiou(values: np.ndarray) -> dict[str, float]:
            return {f"{tiou:g}": float(value) for tiou, value in zip(self.tious, values, strict=True)}

        return {
            "protocol": self.protocol,
            "tiou": self.tious,
            "subsets": self.subsets,
            "videos": self.videos,
            "mAP": by_tiou(self.ap.mean(0)),
            "average": self.average,
            "recall": by_tiou(self.recall.mean(0)),
            "classes": {
                name: {
                    "segments": int(count),
                    "AP": by_tiou(ap),
                    "average": float(ap.mean()),
                    "recall": by_tiou(recall),
                }
                for name, count, ap, recall in zip(
                    self.classes, self.segments, self.ap, self.recall, strict=True
                )
            },
            "notes": self.notes,
            "summary": self.headline,
        }

    def __str__(self) -> str:
        rows = [["AP at tIoU", "segments", *(f"{tiou:g}" for tiou in self.tious), "average", "recall"]]
        total = "all", self.segments.sum(), self.ap.mean(0), self.recall.mean(0)
        for name, count, ap, recall in [
            *zip(self.classes, self.segments, self.ap, self.recall, strict=True),
            total,
        ]:
            rows.append([name, str(count), *(f"{value:.2f}" for value in (*ap, ap.mean(), recall.mean()))])
        return f"{aligned(rows)}\n\n{' + '.join(self.subsets)}: {self.headline}"


def score(
    detections: Detections, truth: Annotations, protocol: str = "standard", tiou: str | None = None
) -> Scores:
    """Scores every video of `truth` that is annotated in time. One with no detections has missed all."""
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
    present, true_labels, counts = np.unique(true.labels, return_inverse=True, return_counts=True)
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
    labels = labels[ranked]
    hits = match(
        found_videos[ranked] * len(classes) + labels,
        bounds[ranked],
        true_videos * len(classes) + true_labels,
        rules.truth_bounds(true.bounds),
        tious,
    )
    by_class = np.split(
        hits[:, np.argsort(labels, kind="stable")],
        np.bincount(labels, minlength=len(classes)).cumsum(),
        axis=1,
    )[:-1]
    f1 = hits.sum(0).cumsum() / (np.arange(1, len(ranked) + 1) + len(true))  # up to a constant factor
    return Scores(
        protocol,
        tious,
        sorted({video.subset for video in videos}),
        len(videos),
        classes,
        counts,
        100 * np.array([average_precision(own, count) for own, count in zip(by_class, counts, strict=True)]),
        100 * np.array([own.sum(1) for own in by_class]) / counts[:, None],
        float(found.scores[ranked[f1.argmax()]]) if len(ranked) else 0.0,
        notes,
    )


def score_videos(detections: Detections, truth: Annotations) -> Scores:
    """Classification mAP, which needs no segments. A video's score for a class is its best detection's."""

    def whole(labels: list[int] | np.ndarray, scores: np.ndarray | None = None) -> Segments:
        return Segments.of([[0, 1]] * len(labels), labels, scores)

    best = {}
    for video, found in detections.videos.items():
        ranked = found.ranked()
        labels, firsts = np.unique(ranked.labels, return_index=True)
        best[video] = whole(labels, ranked.scores[firsts])
    videos = [replace(video, segments=whole(video.labels or [])) for video in truth.videos]
    return replace(
        score(replace(detections, videos=best), replace(truth, videos=videos), tiou="1"), protocol=VIDEO_LEVEL
    )

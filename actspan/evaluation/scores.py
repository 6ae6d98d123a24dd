"""Mean average precision, with each class's AP and recall."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from actspan.console import aligned
from actspan.datasets.annotations import Annotations
from actspan.evaluation.comparison import Comparison, compare
from actspan.evaluation.detections import Detections
from actspan.evaluation.matching import average_precision
from actspan.temporal.segments import Segments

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
    comparison: Comparison = field(repr=False)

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
    compared = compare(detections, truth, protocol, tiou)
    found, truths = compared.found, compared.truths
    by_class = [compared.hits[:, own] for own in compared.by_class]
    # Up to a constant factor.
    f1 = compared.hits.sum(0).cumsum() / (np.arange(1, len(found) + 1) + truths.sum())
    return Scores(
        protocol,
        compared.tious,
        sorted({video.subset for video in compared.videos}),
        len(compared.videos),
        compared.classes,
        truths,
        np.array([average_precision(own, count) for own, count in zip(by_class, truths, strict=True)]),
        100 * np.array([own.sum(1) for own in by_class]) / truths[:, None],
        float(found.scores[f1.argmax()]) if found else 0.0,
        compared.notes,
        compared,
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

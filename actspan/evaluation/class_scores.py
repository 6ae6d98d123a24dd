"""Video-level scores from an outside classifier, which give a model's segments their classes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, NonNegativeFloat

from actspan import storage
from actspan.datasets.annotations import Name
from actspan.documents import read_document
from actspan.errors import ActspanError, listing
from actspan.evaluation.detections import Detections
from actspan.storage import Location
from actspan.temporal.segments import Segments

CLASSES_PER_VIDEO = 2
SEGMENTS_PER_VIDEO = 200


class _File(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    classes: list[Name] | None = Field(None, validation_alias=AliasChoices("class", "classes"))
    results: dict[str, list[NonNegativeFloat] | dict[Name, NonNegativeFloat]]


@dataclass(frozen=True)
class ClassScores:
    source: str
    best: dict[str, list[tuple[str, float]]]  # each video's best classes

    def fuse(self, detections: Detections) -> Detections:
        """Pairs each video's best segments with its best classes, scored by the geometric mean."""
        index_of: dict[str, int] = {}
        videos = {}
        for video, segments in detections.videos.items():
            top = segments.ranked()[:SEGMENTS_PER_VIDEO]
            names, scores = zip(*self.best[video], strict=True)
            videos[video] = Segments.of(
                np.tile(top.bounds, (len(names), 1)),
                np.repeat([index_of.setdefault(name, len(index_of)) for name in names], len(top)),
                np.sqrt(np.outer(scores, top.scores.clip(0))).ravel(),
            ).ranked()
        details = {"used": True, "details": f"class scores from {self.source}"}
        return Detections(list(index_of), videos, detections.score_threshold, details)


def read_class_scores(location: Location, videos: Iterable[str], model_classes: list[str]) -> ClassScores:
    """A video's scores are named, or a list in the order of the file's `class`, or else of the model's."""
    file = read_document(_File, location)
    classes = file.classes or model_classes
    best = {}
    for video in videos:
        scores = file.results.get(video) or file.results.get(video.removeprefix("v_"))
        if not scores:
            raise ActspanError(f"{location} has no class scores for video {video!r}.")
        if isinstance(scores, list):
            if len(scores) != len(classes):
                raise ActspanError(
                    f"{location}: video {video!r} has {len(scores)} scores, for the {len(classes)} classes "
                    f'{listing(classes, 3)}. List the scores\' classes under "class".'
                )
            scores = dict(zip(classes, scores, strict=True))
        best[video] = sorted(scores.items(), key=lambda item: -item[1])[:CLASSES_PER_VIDEO]
    return ClassScores(storage.name_of(location), best)

"""`actspan evaluate`."""

from collections.abc import Sequence
from dataclasses import replace

from actspan.datasets.readers import read_annotations
from actspan.datasets.splits import matching_subsets
from actspan.errors import ActspanError, listing
from actspan.evaluation.detection_files import read_detections
from actspan.evaluation.detections import Detections
from actspan.evaluation.scores import Scores, score
from actspan.storage import Location


def evaluate(
    detections: Detections | Location,
    truth: Location,
    *,
    subset: str | None = None,
    protocol: str = "standard",
    tiou: str | None = None,
    label_fps: float | None = None,
    tiers: Sequence[str] = (),
) -> Scores:
    """Scores detections against an annotation file or packed data.

    Without `subset`, every subset that the detections touch is scored, whole.
    """
    found = detections if isinstance(detections, Detections) else read_detections(detections)
    known = read_annotations(truth, label_fps, tiers)
    if subset is None:
        subsets = {video.subset.casefold() for video in known.videos if video.id in found.videos}
    else:
        subsets = {
            matching_subsets(subset, {video.subset for video in known.videos}, str(truth))[0].casefold()
        }
    chosen = [video for video in known.videos if video.subset.casefold() in subsets]
    scored = {video.id for video in chosen if video.segments is not None}
    if not chosen or (found.videos and not {video.id for video in chosen} & found.videos.keys()):
        raise ActspanError(
            f"The detections' videos ({listing(found.videos, 3)}) are not among those to score in {truth} "
            f"({listing((video.id for video in chosen or known.videos), 3)}). Check the ids and --subset."
        )
    known = replace(known, videos=chosen)
    scores = score(found, known, protocol, tiou)
    detected = {found.classes[label] for own in found.videos.values() for label in set(own.labels.tolist())}
    if detected and not detected & {*known.classes, *scores.classes}:
        raise ActspanError(
            f"The detections' classes ({listing(sorted(detected), 3)}) are not in {truth} "
            f"({listing(known.classes, 3)}). Labels must be the classes' names."
        )
    notes = known.oddities()
    if unscored := [video for video in found.videos if video not in scored]:
        notes.append(
            f"Not scored, having no segments annotated in the chosen subset: {listing(unscored, 3)}."
        )
    if absent := sorted(scored - found.videos.keys()):
        notes.append(f"Counted as missed, having no entry in the detections: {listing(absent, 3)}.")
    return replace(scores, notes=notes + scores.notes)

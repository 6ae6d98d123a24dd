"""`actspan report`."""

import os
from collections.abc import Sequence
from urllib.parse import quote

from actspan import storage
from actspan.datasets.folders import require_present, video_folder
from actspan.errors import ActspanError
from actspan.evaluation.detections import Detections
from actspan.evaluation.report import report_page
from actspan.evaluation.scores import Scores
from actspan.storage import Location
from actspan.workflows.evaluate import evaluate


def report(
    detections: Detections | Location,
    truth: Location,
    out: Location,
    *,
    videos: Location | None = None,
    subset: str | None = None,
    protocol: str = "standard",
    tiou: str | None = None,
    label_fps: float | None = None,
    tiers: Sequence[str] = (),
) -> Scores:
    """Scores as `evaluate` does, and writes a page of the errors. With `videos`, a click plays each."""
    if not str(out).lower().endswith((".html", ".htm")):
        raise ActspanError(f"{out}: a report's name must end in .html.")
    if videos is not None and not storage.local_path(videos):
        raise ActspanError(f"A browser cannot play from {videos}. Give --videos a local folder.")
    scores = evaluate(
        detections, truth, subset=subset, protocol=protocol, tiou=tiou, label_fps=label_fps, tiers=tiers
    )
    ids = [video.id for video in scores.comparison.videos]
    title = "Detections" if isinstance(detections, Detections) else storage.name_of(detections)
    storage.write(out, report_page(scores, title, None if videos is None else _video_urls(videos, ids, out)))
    return scores


def _video_urls(videos: Location, ids: list[str], out: Location) -> dict[str, str]:
    """Relative where they can be, so that the page and the videos may move together."""
    folder, page = video_folder(videos), storage.local_path(out)
    paths = {
        video: path for video in ids if (file := folder.find(video)) and (path := storage.local_path(file))
    }
    if not paths:
        require_present(ids, [], folder.videos, f"{videos} has no video file", skip_missing=False)
    return {
        video: quote(os.fsencode(os.path.relpath(path, page.parent))) if page else path.as_uri()
        for video, path in paths.items()
    }

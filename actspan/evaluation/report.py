"""One HTML page that shows where detections are wrong. It holds all that it needs, but for the videos."""

import base64
import hashlib
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from actspan.evaluation import diagnosis
from actspan.evaluation.scores import Scores

TIMELINE_TIOU = 0.5
# The timelines hold the best detections only. The slider stops there, so its counts are always whole.
SHOWN_PER_TRUTH, MIN_SHOWN, MAX_SHOWN = 10, 2_000, 200_000
MEANINGS = {
    diagnosis.BACKGROUND: "overlaps no action by a tIoU of 0.1",
    diagnosis.WRONG_CLASS: "overlaps an action of another class",
    diagnosis.POOR_BOUNDS: "the right action, with too low a tIoU",
    diagnosis.DUPLICATE: "a better detection has taken its action",
}


def report_page(scores: Scores, title: str, video_urls: Mapping[str, str] | None = None) -> bytes:
    compared, threshold = scores.comparison, scores.best_f1_threshold
    kinds = diagnosis.kinds_of(compared)
    costs, confident = diagnosis.map_costs(compared, kinds), kinds[:, compared.found.scores >= threshold]
    errors = [
        {
            "kind": kind,
            "name": diagnosis.KINDS[kind],
            "meaning": meaning,
            "count": (confident == kind).sum(1).mean(),
            "cost": costs[kind],
        }
        for kind, meaning in MEANINGS.items()
    ]
    script = _part("report.js")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = template.from_string(_part("report.html")).render(
        title=title,
        scores=scores,
        classes=np.argsort(scores.ap.mean(1), kind="stable"),
        errors=sorted(errors, key=lambda error: -error["cost"]),
        lengths=diagnosis.misses_by_length(compared, threshold),
        kinds=diagnosis.KINDS,
        data=_page_data(scores, kinds, video_urls or {}),
        style=_part("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace")


def _page_data(scores: Scores, kinds: np.ndarray, video_urls: Mapping[str, str]) -> dict[str, Any]:
    compared = scores.comparison
    true, found = compared.true, compared.found
    place = int(np.abs(np.array(scores.tious) - TIMELINE_TIOU).argmin())
    wanted = min(max(SHOWN_PER_TRUTH * len(true), MIN_SHOWN), MAX_SHOWN)
    confident = int((found.scores >= scores.best_f1_threshold).sum())
    shown = found[: max(wanted, confident)]
    taken_by = np.full(len(true), -1)
    hits = np.flatnonzero(compared.hits[place, : len(shown)])
    taken_by[compared.matches[place, hits]] = hits
    return {
        "classes": scores.classes,
        "tious": scores.tious,
        "curves": (100 * diagnosis.precision_curves(compared)).round().astype(int).tolist(),
        "kinds": diagnosis.KINDS,
        "tiou": scores.tious[place],
        "confident": confident,
        "videos": [[video.id, video.duration_seconds, video_urls.get(video.id)] for video in compared.videos],
        "truth": {
            "video": compared.true_videos.tolist(),
            "start": true.bounds[:, 0].round(2).tolist(),
            "end": true.bounds[:, 1].round(2).tolist(),
            "label": true.labels.tolist(),
            "takenBy": taken_by.tolist(),
        },
        "found": {
            "video": compared.found_videos[: len(shown)].tolist(),
            "start": shown.bounds[:, 0].round(2).tolist(),
            "end": shown.bounds[:, 1].round(2).tolist(),
            "label": shown.labels.tolist(),
            "score": shown.scores.round(4).tolist(),
            "kind": kinds[place, : len(shown)].tolist(),
        },
    }


def _part(name: str) -> str:
    return resources.files("actspan.evaluation").joinpath("page", name).read_text("utf-8")

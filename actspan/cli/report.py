from typing import Annotated

import typer

import actspan
from actspan.cli.arguments import DetectionsFile, LabelFps, Protocol, ScoredSubset, Tiers, Tiou, Truth


def report(
    detections: DetectionsFile,
    truth: Truth,
    out: Annotated[str, typer.Option(metavar="FILE.html", help="The page to write.")],
    videos: Annotated[
        str | None, typer.Option(metavar="DIR", help="The videos, so that a click plays that moment.")
    ] = None,
    subset: ScoredSubset = None,
    protocol: Protocol = "standard",
    tiou: Tiou = None,
    label_fps: LabelFps = None,
    tier: Tiers = None,
) -> None:
    """Write one HTML page that shows where detections are wrong."""
    scores = actspan.report(
        detections,
        truth,
        out,
        videos=videos,
        subset=subset,
        protocol=protocol,
        tiou=tiou,
        label_fps=label_fps,
        tiers=tier or (),
    )
    print(f"{scores.headline}\nReport: {out}")

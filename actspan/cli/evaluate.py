import json
import sys
from typing import Annotated

import typer

import actspan
from actspan.cli.arguments import AsJson


def evaluate(
    detections: Annotated[str, typer.Argument(help="ActivityNet's results JSON, or Parquet.")],
    truth: Annotated[
        str, typer.Option(metavar="ANNOTATIONS|DATA", help="An annotation file, or packed data.")
    ],
    subset: Annotated[
        str | None, typer.Option(metavar="NAME", help="[default: those that the detections are in]")
    ] = None,
    protocol: Annotated[str, typer.Option(metavar="NAME", help="standard or thumos14-weak.")] = "standard",
    tiou: Annotated[
        str | None,
        typer.Option(metavar="FIRST:LAST[:STEP]", help="[default: 0.3:0.7; 0.1:0.7 under thumos14-weak]"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score detections: mAP, and each class's AP and recall."""
    scores = actspan.evaluate(detections, truth, subset=subset, protocol=protocol, tiou=tiou)
    for note in scores.notes:
        print(note, file=sys.stderr)
    print(json.dumps(scores.to_dict(), indent=2) if as_json else scores)

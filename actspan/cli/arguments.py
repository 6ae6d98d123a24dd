"""Arguments that several commands share."""

from collections.abc import Iterable
from typing import Annotated, Literal

import typer

import actspan

Precision = Literal["auto", "fp32", "bf16"]
Address = Annotated[
    str | None,
    typer.Option(metavar="RAY", help="A Ray cluster, as HOST:PORT or `auto`, to spread the work over."),
]
Recipe = Annotated[str, typer.Argument(help="A YAML file, or a built-in name such as petal or pmil.")]
Data = Annotated[str, typer.Option("--data", metavar="DATA", help="Packed data.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Recipe keys, such as train.lr=3e-4.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Boxes = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="People's boxes: CSV of video,frame,x1,y1,x2,y2, in pixels."),
]
Proposals = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="For P-MIL: results JSON from an outside first stage. Repeatable."),
]
FrameSize = Annotated[
    str | None, typer.Option(metavar="WxH", help="The frame that the boxes' pixels refer to.")
]
DetectionsFile = Annotated[str, typer.Argument(help="ActivityNet's results JSON, or Parquet.")]
Truth = Annotated[str, typer.Option(metavar="ANNOTATIONS|DATA", help="Annotations, or packed data.")]
ScoredSubset = Annotated[
    str | None, typer.Option(metavar="NAME", help="[default: those that the detections are in]")
]
Protocol = Annotated[str, typer.Option(metavar="NAME", help="standard or thumos14-weak.")]
Tiou = Annotated[
    str | None,
    typer.Option(metavar="FIRST:LAST[:STEP]", help="[default: 0.3:0.7; 0.1:0.7 under thumos14-weak]"),
]
LabelFps = Annotated[
    float | None, typer.Option(help="For Label Studio: the frameRate of the project's Video tag.")
]
Tiers = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="For ELAN: a tier to read. Repeatable.")
]
Model = Annotated[
    str, typer.Argument(help="A model's folder, or an MLflow URI such as models:/NAME@champion.")
]


def parse_overrides(pairs: Iterable[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs or []:
        name, equals, value = pair.partition("=")
        if not equals:
            raise actspan.ActspanError(f"{pair!r} is not of the form KEY=VALUE.")
        values[name] = value
    return values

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


def parse_overrides(pairs: Iterable[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs or []:
        name, equals, value = pair.partition("=")
        if not equals:
            raise actspan.ActspanError(f"{pair!r} is not of the form KEY=VALUE.")
        values[name] = value
    return values

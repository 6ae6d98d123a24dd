import re
from pathlib import PurePosixPath
from typing import Annotated

import typer

import actspan
from actspan.cli.arguments import Boxes, FrameSize, LabelFps, Tiers


def pack(
    annotations: Annotated[str, typer.Argument(help="JSON, a table, or an annotation tool's export.")],
    features: Annotated[
        list[str],
        typer.Option(
            metavar="[STREAM=]PATH",
            help="A folder of .npy, .npz or .pt files, HDF5, or packed data. Repeat for each stream.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="DATA", help="Where the shards go.")],
    stride: Annotated[
        float | None, typer.Option(metavar="FRAMES", help="From one snippet to the next.")
    ] = None,
    window: Annotated[float | None, typer.Option(metavar="FRAMES", help="The length of a snippet.")] = None,
    fps: Annotated[
        float | None, typer.Option(help="The features' frame rate. [default: each video's own]")
    ] = None,
    span: Annotated[bool, typer.Option("--span", help="The snippets divide each video evenly.")] = False,
    layout: Annotated[
        str | None, typer.Option(metavar="NAME", help="A public release's files and timing, such as wtalc.")
    ] = None,
    boxes: Boxes = None,
    frame_size: FrameSize = None,
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Leave out videos with no features.")
    ] = False,
    shard_mib: Annotated[float, typer.Option(min=0, help="The size at which a shard is closed.")] = 256,
    label_fps: LabelFps = None,
    tier: Tiers = None,
) -> None:
    """Pack features and annotations into WebDataset shards."""
    summary = actspan.pack(
        annotations,
        _streams(features),
        out,
        stride=stride,
        window=window,
        fps=fps,
        span=span,
        layout=layout,
        boxes=boxes,
        frame_size=frame_size,
        skip_missing=skip_missing,
        shard_mib=shard_mib,
        label_fps=label_fps,
        tiers=tier or (),
    )
    print(summary)


def _streams(options: list[str]) -> str | dict[str, str]:
    """Among several streams, an unnamed one takes its folder's name."""
    streams = {}
    for option in options:
        named = re.fullmatch(r"([^/=]+)=(.+)", option)
        if not named and len(options) == 1:
            return option
        name, location = named.groups() if named else (PurePosixPath(option).name, option)
        if name.lower() in streams:
            raise actspan.ActspanError(f"Two streams are called {name!r}. Name each: --features NAME=PATH.")
        streams[name.lower()] = location
    return streams

from typing import Annotated

import typer

import actspan
from actspan.cli.arguments import Address, Boxes, LabelFps, Precision, Tiers


def extract(
    videos: Annotated[str, typer.Argument(help="A video, or a folder of them.")],
    out: Annotated[str, typer.Option(metavar="DATA", help="Where the shards go.")],
    annotations: Annotated[
        str | None, typer.Option(metavar="FILE", help="Labels. Only the videos that it lists are extracted.")
    ] = None,
    encoder: Annotated[
        str, typer.Option(metavar="ID", help="A Hugging Face id or folder, or `videomae` for PETAL's.")
    ] = "facebook/dinov2-small",
    detector: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Finds people; or `none`. [default: facebook/detr-resnet-50]"),
    ] = None,
    boxes: Boxes = None,
    stride: Annotated[
        int | None, typer.Option(metavar="FRAMES", help="From one snippet to the next. [default: 4]")
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(metavar="FRAMES", help="A snippet's length. [default: the stride; VideoMAE: 16]"),
    ] = None,
    fps: Annotated[
        float | None, typer.Option(help="Every video is resampled to this rate. [default: 30; VideoMAE: 15]")
    ] = None,
    flow: Annotated[bool, typer.Option("--flow", help="Add a stream of optical flow, for P-MIL.")] = False,
    precision: Annotated[Precision, typer.Option(help="auto is bf16 where the hardware has it.")] = "auto",
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Leave out videos that are missing or unreadable.")
    ] = False,
    address: Address = None,
    label_fps: LabelFps = None,
    tier: Tiers = None,
) -> None:
    """Turn videos into shards. The same command continues where it stopped."""
    summary = actspan.extract(
        videos,
        out,
        annotations=annotations,
        encoder=encoder,
        detector=detector,
        boxes=boxes,
        stride=stride,
        window=window,
        fps=fps,
        flow=flow,
        precision=precision,
        skip_missing=skip_missing,
        address=address,
        label_fps=label_fps,
        tiers=tier or (),
    )
    print(summary)

from typing import Annotated, Literal

import typer

import actspan
from actspan.cli.arguments import Boxes, FrameSize, Proposals, parse_overrides


def predict(
    model: Annotated[str, typer.Argument(help="A model's folder, or an MLflow URI such as runs:/ID/model.")],
    source: Annotated[
        str, typer.Argument(metavar="INPUT", help="Packed data, a feature file, or a folder of them.")
    ],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[decode.KEY=VALUE]...", help="Such as decode.fuse=true.")
    ] = None,
    subset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this subset of packed data.")
    ] = None,
    fps: Annotated[
        float | None, typer.Option(help="The feature files' frame rate. [default: the model's]")
    ] = None,
    boxes: Boxes = None,
    frame_size: FrameSize = None,
    class_scores: Annotated[
        str | None, typer.Option(metavar="FILE", help="Take classes from a video classifier's JSON scores.")
    ] = None,
    proposals: Proposals = None,
    precision: Annotated[
        Literal["fp32", "bf16", "auto"], typer.Option(help="bf16 is faster, and less exact.")
    ] = "fp32",
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write every ranked detection, as .json or .parquet.")
    ] = None,
) -> None:
    """Detect actions, and print the confident ones."""
    detections = actspan.predict(
        model,
        source,
        subset=subset,
        fps=fps,
        boxes=boxes,
        frame_size=frame_size,
        class_scores=class_scores,
        proposals=proposals or (),
        overrides=parse_overrides(overrides),
        precision=precision,
        out=out,
    )
    count = sum(map(len, detections.videos.values()))
    print(
        detections if out is None else f"Wrote {count} detections in {len(detections.videos)} videos to {out}"
    )

from typing import Annotated, Any

import typer

import actspan
from actspan.cli.arguments import Boxes, FrameSize, Model, Precision, Proposals, parse_overrides


def predict(
    model: Model,
    source: Annotated[
        str,
        typer.Argument(metavar="INPUT", help="A video, a feature file, a folder of either, or packed data."),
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
    encoder: Annotated[
        str | None, typer.Option(metavar="ID", help="Where the model's encoder is, if it has moved.")
    ] = None,
    class_scores: Annotated[
        str | None, typer.Option(metavar="FILE", help="Take classes from a video classifier's JSON scores.")
    ] = None,
    proposals: Proposals = None,
    precision: Annotated[
        Precision, typer.Option(help="auto is bf16 for large models, where the hardware has it.")
    ] = "auto",
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help=".json or .parquet: every detection. .csv or .vtt: the confident ones."
        ),
    ] = None,
) -> None:
    """Detect actions, and print the confident ones."""

    def show(detections: Any) -> None:
        print(
            detections
            if out is None
            else f"Wrote the detections in {len(detections.videos)} video(s) to {out}"
        )

    try:
        show(
            actspan.predict(
                model,
                source,
                subset=subset,
                fps=fps,
                boxes=boxes,
                frame_size=frame_size,
                encoder=encoder,
                class_scores=class_scores,
                proposals=proposals or (),
                overrides=parse_overrides(overrides),
                precision=precision,
                out=out,
            )
        )
    except actspan.IncompleteError as error:
        show(error.result)
        raise

from typing import Annotated

import typer

import actspan
from actspan.cli.arguments import Overrides, parse_overrides


def import_model(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint from ActionFormer's or P-MIL's code.")],
    recipe: Annotated[str, typer.Option("--recipe", metavar="RECIPE", help="Such as actionformer-thumos14.")],
    out: Annotated[str, typer.Option(metavar="MODEL", help="The model's folder.")],
    overrides: Overrides = None,
    classes: Annotated[
        str | None,
        typer.Option(metavar="ANNOTATIONS", help="The file that it was trained on, for class names."),
    ] = None,
) -> None:
    """Turn a released checkpoint into a model."""
    card = actspan.import_model(
        checkpoint, recipe, out, classes=classes, overrides=parse_overrides(overrides)
    )
    features = card.features
    print(f"Model: {out} ({len(card.classes)} classes; features {features.width} wide, {features.timing})")

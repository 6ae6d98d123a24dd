import os
from typing import Annotated

import typer

import actspan
from actspan.cli.arguments import Overrides, Proposals, parse_overrides


def train(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or a built-in name such as petal or pmil.")],
    data: Annotated[str, typer.Option("--data", metavar="DATA", help="Packed data.")],
    out: Annotated[str, typer.Option(metavar="RUN", help="The run's folder.")],
    overrides: Overrides = None,
    nproc: Annotated[int, typer.Option(help="Ranks to start on this machine: one per GPU.")] = 1,
    proposals: Proposals = None,
) -> None:
    """Train a model. The same command resumes it."""
    run = actspan.train(
        recipe, data, out, nproc=nproc, overrides=parse_overrides(overrides), proposals=proposals or ()
    )
    if os.environ.get("RANK", "0") == "0":
        print(run)

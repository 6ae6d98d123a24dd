from typing import Annotated

import typer

import actspan
from actspan.cli.arguments import Data, Overrides, Proposals, Recipe, parse_overrides


def train(
    recipe: Recipe,
    data: Data,
    out: Annotated[str, typer.Option(metavar="RUN", help="The run's folder.")],
    overrides: Overrides = None,
    nproc: Annotated[int, typer.Option(help="Ranks to start on this machine: one per GPU.")] = 1,
    proposals: Proposals = None,
    register: Annotated[
        str | None, typer.Option(metavar="NAME", help="Add the model to MLflow's registry.")
    ] = None,
) -> None:
    """Train a model. The same command resumes it."""
    from actspan.distributed.launchers import is_first_rank

    run = actspan.train(
        recipe,
        data,
        out,
        nproc=nproc,
        overrides=parse_overrides(overrides),
        proposals=proposals or (),
        register=register,
    )
    if is_first_rank():
        print(run)

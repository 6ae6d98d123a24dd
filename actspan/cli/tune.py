from typing import Annotated

import typer

import actspan
from actspan.cli.arguments import Address, Data, Overrides, Proposals, Recipe, parse_overrides


def tune(
    recipe: Recipe,
    data: Data,
    out: Annotated[str, typer.Option(metavar="SEARCH", help="The search's folder.")],
    overrides: Overrides = None,
    trials: Annotated[
        int | None, typer.Option(help="[default: 16, or every point of a space that lists its values]")
    ] = None,
    space: Annotated[
        str | None, typer.Option(metavar="FILE", help="YAML, or a built-in name. [default: the method's]")
    ] = None,
    early_stop: Annotated[bool, typer.Option(help="Let ASHA stop the trials that fall behind.")] = True,
    nproc: Annotated[int, typer.Option(help="Ranks for each trial.")] = 1,
    cpus: Annotated[
        float | None, typer.Option(help="For each trial. [default: 1 a rank; 4 with a GPU]")
    ] = None,
    gpus: Annotated[
        float | None, typer.Option(help="For each trial; may be a fraction. [default: 1 a rank, if any]")
    ] = None,
    address: Address = None,
    proposals: Proposals = None,
) -> None:
    """Search recipe keys on validation data. The same command resumes it."""
    search = actspan.tune(
        recipe,
        data,
        out,
        trials=trials,
        space=space,
        overrides=parse_overrides(overrides),
        proposals=proposals or (),
        early_stop=early_stop,
        nproc=nproc,
        cpus=cpus,
        gpus=gpus,
        address=address,
    )
    print(search)

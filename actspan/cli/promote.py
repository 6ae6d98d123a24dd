from typing import Annotated

import typer

import actspan
from actspan.cli.arguments import Protocol, Tiou

NOT_MOVED_STATUS = 3  # apart from a fault's 1, and a misused option's 2


def promote(
    name: Annotated[str, typer.Argument(help="A registered model.")],
    version: Annotated[int | None, typer.Argument(help="The candidate.")] = None,
    data: Annotated[
        str | None, typer.Option("--data", metavar="DATA", help="Packed data to validate on.")
    ] = None,
    alias: Annotated[str, typer.Option(metavar="NAME")] = "champion",
    margin: Annotated[float, typer.Option(help="The points of mAP by which it must beat the holder.")] = 0.5,
    subset: Annotated[
        str | None, typer.Option(metavar="NAME", help="[default: the validation videos]")
    ] = None,
    protocol: Protocol = "standard",
    tiou: Tiou = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Restore the previous holder.")] = False,
) -> None:
    """Move a registry alias to a version, if it is better."""
    if rollback and version is None and data is None:
        decision = actspan.rollback(name, alias=alias)
    elif not rollback and version is not None and data is not None:
        decision = actspan.promote(
            name, version, data, alias=alias, margin=margin, subset=subset, protocol=protocol, tiou=tiou
        )
    else:
        raise actspan.ActspanError("Give either NAME VERSION --data DATA, or NAME --rollback.")
    print(decision)
    if not decision.moved:
        raise typer.Exit(NOT_MOVED_STATUS)

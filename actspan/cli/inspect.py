from typing import Annotated

import typer

import actspan
from actspan.cli.arguments import AsJson


def inspect(
    data: Annotated[str, typer.Argument(help="Packed data.")],
    verify: Annotated[
        bool, typer.Option("--verify", help="Read every video and check its checksum.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Summarise packed data."""
    summary = actspan.inspect(data, verify=verify)
    print(summary.model_dump_json(indent=2) if as_json else summary)

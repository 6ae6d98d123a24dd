from typing import Annotated

import typer

import actspan
from actspan.cli.arguments import Model


def serve(
    model: Model,
    host: Annotated[
        str, typer.Option(help="The server has no login, so think before you change this.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 5001,
    max_request_mib: Annotated[float, typer.Option(min=0, help="Larger requests are refused.")] = 128,
) -> None:
    """Serve a model over HTTP: features in, detections out."""
    actspan.serve(model, host=host, port=port, max_request_mib=max_request_mib)

from typing import Annotated

import typer

import actspan


def demo(
    out: Annotated[str, typer.Option(metavar="DIR", help="Where everything is written.")] = "actspan-demo",
) -> None:
    """Train ActionFormer and PETAL on synthetic scenes, offline."""
    print(actspan.demo(out))

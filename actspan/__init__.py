"""Temporal action localization. Each command of `actspan` is a function here."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from actspan.errors import ActspanError, IncompleteError
    from actspan.workflows.demo import demo
    from actspan.workflows.evaluate import evaluate
    from actspan.workflows.extract import extract
    from actspan.workflows.import_model import import_model
    from actspan.workflows.inspect import inspect
    from actspan.workflows.pack import pack
    from actspan.workflows.predict import predict
    from actspan.workflows.train import train

__all__ = [
    "ActspanError",
    "IncompleteError",
    "demo",
    "evaluate",
    "extract",
    "import_model",
    "inspect",
    "pack",
    "predict",
    "train",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imports on first use, so that scoring does not wait for torch."""
        if name not in __all__:
            raise AttributeError(f"module 'actspan' has no attribute {name!r}")
        return getattr(
            importlib.import_module(
                "actspan.errors" if name.endswith("Error") else f"actspan.workflows.{name}"
            ),
            name,
        )

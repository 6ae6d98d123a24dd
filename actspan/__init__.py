"""Temporal action localization. Each command of `actspan` is a function here."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from actspan.errors import ActspanError, IncompleteError, StoppedError
    from actspan.tuning.search import tune
    from actspan.workflows.demo import demo
    from actspan.workflows.evaluate import evaluate
    from actspan.workflows.extract import extract
    from actspan.workflows.import_model import import_model
    from actspan.workflows.inspect import inspect
    from actspan.workflows.pack import pack
    from actspan.workflows.predict import predict
    from actspan.workflows.promote import promote, rollback
    from actspan.workflows.report import report
    from actspan.workflows.serve import serve
    from actspan.workflows.train import train

__all__ = [
    "ActspanError",
    "IncompleteError",
    "StoppedError",
    "demo",
    "evaluate",
    "extract",
    "import_model",
    "inspect",
    "pack",
    "predict",
    "promote",
    "report",
    "rollback",
    "serve",
    "train",
    "tune",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imports on first use, so that scoring does not wait for torch."""
        if name not in __all__:
            raise AttributeError(f"module 'actspan' has no attribute {name!r}")
        elsewhere = {"tune": "tuning.search", "rollback": "workflows.promote"}
        module = "errors" if name.endswith("Error") else elsewhere.get(name, f"workflows.{name}")
        return getattr(importlib.import_module(f"actspan.{module}"), name)

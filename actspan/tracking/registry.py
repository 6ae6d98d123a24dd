"""Versions and aliases in MLflow's model registry."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities.model_registry import ModelVersion

from actspan.errors import ActspanError, listing

PYFUNC_ARTIFACT = "pyfunc"


def registered_version(client: MlflowClient, name: str, run_id: str) -> str | None:
    versions = client.search_model_versions(f"run_id = '{run_id}'") if run_id.isalnum() else []
    return next((str(version.version) for version in versions if version.name == name), None)


def add_version(client: MlflowClient, name: str, run_id: str, folder: str, tags: Mapping[str, str]) -> str:
    client.log_artifacts(run_id, folder, PYFUNC_ARTIFACT)
    with suppress(MlflowException):  # It exists. Any other fault comes back below.
        client.create_registered_model(name)
    source = f"{client.get_run(run_id).info.artifact_uri}/{PYFUNC_ARTIFACT}"
    return str(client.create_model_version(name, source, run_id, dict(tags)).version)


@dataclass(frozen=True)
class Alias:
    """A tag on the registered model lists the alias's holders, oldest first, for rolling back."""

    client: MlflowClient
    model: str
    name: str

    def __post_init__(self) -> None:
        is_reserved = re.fullmatch(r"(?i:latest|v\d+)", self.name)
        if is_reserved or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ActspanError(f"An alias cannot be called {self.name!r}. Use a word such as 'champion'.")

    def holder(self) -> str | None:
        version = self._registered().aliases.get(self.name)
        return None if version is None else str(version)

    def version(self, number: str) -> ModelVersion:
        try:
            return self.client.get_model_version(self.model, number)
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            raise ActspanError(f"The registered model {self.model!r} has no version {number!r}.") from error

    def holders(self) -> list[str]:
        return self._registered().tags.get(self._holders_tag, "").split()

    def move(self, expected: str | None, holders: list[str]) -> None:
        """To the last of `holders`. MLflow has no atomic swap, so the holder is checked just before."""
        self.require_held_by(expected)
        self.client.set_registered_model_alias(self.model, self.name, holders[-1])
        self.client.set_registered_model_tag(self.model, self._holders_tag, " ".join(holders[-500:]))
        self.require_held_by(holders[-1])

    def require_held_by(self, expected: str | None) -> None:
        if (holder := self.holder()) != expected:
            raise ActspanError(
                f"{self.model}@{self.name} has meanwhile moved from version {expected} to {holder}, and is "
                "left there. Run the command again."
            )

    def record(self, version: str, decision: Mapping[str, Any]) -> None:
        key = f"actspan.decision.{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
        self.client.set_model_version_tag(
            self.model, version, key, json.dumps({"alias": self.name, **decision})
        )

    @property
    def _holders_tag(self) -> str:
        return f"actspan.holders.{self.name}"

    def _registered(self) -> Any:
        try:
            return self.client.get_registered_model(self.model)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            names = [model.name for model in self.client.search_registered_models()]
            raise ActspanError(
                f"No model is registered as {self.model!r}. There are: {listing(names)}."
            ) from error

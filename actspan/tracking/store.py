"""The way in to MLflow's store."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import mlflow
from mlflow import MlflowClient, MlflowException

from actspan.errors import ActspanError, without_credentials
from actspan.tracking import database_of, registry_uri

DEFAULT_EXPERIMENT = "actspan"


def connect(uri: str) -> MlflowClient:
    if database := database_of(uri):
        _create_database(database)
    return MlflowClient(uri, registry_uri=registry_uri(uri))


@contextmanager
def default_store(uri: str) -> Iterator[None]:
    """MLflow resolves a proxied artifact's address against its process-wide store, whatever it is told."""
    earlier = mlflow.get_tracking_uri()
    if earlier == uri:
        yield
        return
    was_set = mlflow.is_tracking_uri_set()
    mlflow.set_tracking_uri(uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(earlier if was_set else None)  # type: ignore[arg-type]


@contextmanager
def connected(uri: str) -> Iterator[MlflowClient]:
    """For work that cannot go on without MLflow."""
    try:
        yield connect(uri)
    except ActspanError:
        raise
    except Exception as error:  # Each store raises its own kinds.
        raise ActspanError(fault_of(uri, error)) from error


def fault_of(uri: str, error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return without_credentials(f"MLflow at {uri} failed: {first_line}")[:400].rstrip(".") + "."


def experiment_id(client: MlflowClient) -> str:
    if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return chosen
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_EXPERIMENT)
    if experiment := client.get_experiment_by_name(name):
        return str(experiment.experiment_id)
    # A local database keeps its artifacts beside it, wherever the command was started.
    database = database_of(client.tracking_uri)
    try:
        return client.create_experiment(name, database.with_name("mlruns").as_uri() if database else None)
    except MlflowException:
        if experiment := client.get_experiment_by_name(name):  # Another run was quicker.
            return str(experiment.experiment_id)
        raise


def _create_database(path: Path) -> None:
    """MLflow builds its tables in place, so two runs at once, or a kill, would ruin the file for good."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        MlflowClient(f"sqlite:///{folder}/new.db").search_experiments()
        with suppress(FileExistsError):  # Another run was quicker.
            os.link(f"{folder}/new.db", path)

"""Mirrors a training run to MLflow from a background thread, so that training never waits for it."""

import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, RunTag

from actspan import storage
from actspan.console import note
from actspan.documents import write_document
from actspan.errors import without_credentials
from actspan.tracking.receipt import read_receipt

DELIVER_EVERY_SECONDS = 10.0
STEPS_PER_REQUEST = 60  # MLflow takes 1,000 metrics at once
DEFAULT_EXPERIMENT = "actspan"


class Tracker:
    """The receipt records what MLflow has, so a rerun continues the same run and sends only the rest."""

    def __init__(
        self, uri: str, receipt_location: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
    ) -> None:
        self._uri, self._receipt_location, self._name = uri, receipt_location, name
        self._database = (
            Path(uri.removeprefix("sqlite:///")).resolve() if uri.startswith("sqlite:///") else None
        )
        self._params = [Param(key, without_credentials(str(value))) for key, value in params.items()]
        self._tags = [RunTag(key, without_credentials(value)) for key, value in tags.items()]
        self._receipt = read_receipt(receipt_location, uri)
        self._queued_steps = dict(self._receipt.delivered_steps)
        self._pending: deque[tuple[str, int, list[Metric]]] = deque()
        self._client: MlflowClient | None = None
        self._results: tuple[Mapping[str, float], Mapping[str, bytes]] | None = None
        self._tried, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._deliver_until_closed, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        # A new local database takes seconds of Python to set up, which would slow the first steps.
        if self._database:
            self._tried.wait(DELIVER_EVERY_SECONDS)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        try:
            self._close("FINISHED" if kind is None else "KILLED" if kind is KeyboardInterrupt else "FAILED")
        except Exception as error:  # Stores raise their own kinds, and none may cost the user a run.
            note(f"{self._fault(error)} Nothing is lost: run the same command again to deliver the rest.")

    def log_step(self, stage: str, record: Mapping[str, float]) -> None:
        step, now_ms = int(record["step"]), _now_ms()
        if step > self._queued_steps.get(stage, 0):
            self._queued_steps[stage] = step
            prefix = f"{stage}/" if stage else ""
            metrics = [
                Metric(prefix + key, value, now_ms, step) for key, value in record.items() if key != "step"
            ]
            self._pending.append((stage, step, metrics))

    def log_results(self, metrics: Mapping[str, float], files: Mapping[str, bytes]) -> None:
        self._results = metrics, files

    def _deliver_until_closed(self) -> None:
        warned = False
        while not self._closing.is_set():
            try:
                self._deliver()
            except Exception as error:
                if not warned:
                    note(f"{self._fault(error)} Training goes on, and its metrics are kept.")
                warned = True
            self._tried.set()
            self._closing.wait(DELIVER_EVERY_SECONDS)

    def _deliver(self) -> tuple[MlflowClient, str]:
        client, run_id = self._connect()
        while self._pending:
            steps = [self._pending[i] for i in range(min(len(self._pending), STEPS_PER_REQUEST))]
            client.log_batch(run_id, [metric for _, _, metrics in steps for metric in metrics])
            for stage, step, _ in steps:
                self._pending.popleft()
                self._receipt.delivered_steps[stage] = step
            write_document(self._receipt_location, self._receipt)
        return client, run_id

    def _close(self, status: str) -> None:
        client, run_id = self._deliver()
        if self._results is not None:
            metrics, files = self._results
            client.log_batch(run_id, [Metric(key, value, _now_ms(), 0) for key, value in metrics.items()])
            with tempfile.TemporaryDirectory() as folder:
                for name, content in files.items():
                    storage.write(Path(folder, name), content)
                client.log_artifacts(run_id, folder)
        client.set_terminated(run_id, status)
        self._receipt.complete = self._results is not None
        write_document(self._receipt_location, self._receipt)

    def _connect(self) -> tuple[MlflowClient, str]:
        if self._client is None or self._receipt.run_id is None:
            if self._database:
                _create_database(self._database)
            client = MlflowClient(self._uri)
            if self._receipt.run_id is None:
                self._receipt.run_id = client.create_run(
                    self._experiment(client), run_name=self._name
                ).info.run_id
                write_document(self._receipt_location, self._receipt)
            client.update_run(self._receipt.run_id, status="RUNNING")
            client.log_batch(self._receipt.run_id, params=self._params, tags=self._tags)
            self._client = client
        return self._client, self._receipt.run_id

    def _experiment(self, client: MlflowClient) -> str:
        if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return chosen
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_EXPERIMENT)
        if experiment := client.get_experiment_by_name(name):
            return str(experiment.experiment_id)
        # A local database keeps its artifacts beside it, wherever the command was started.
        beside = self._database.with_name("mlruns").as_uri() if self._database else None
        try:
            return client.create_experiment(name, artifact_location=beside)
        except MlflowException:
            if experiment := client.get_experiment_by_name(name):  # Another run was quicker.
                return str(experiment.experiment_id)
            raise

    def _fault(self, error: Exception) -> str:
        return without_credentials(f"MLflow at {self._uri} failed: {str(error).partition(chr(10))[0]:.200}.")


def _create_database(path: Path) -> None:
    """MLflow builds its tables in place, so two runs at once, or a kill, would ruin the file for good."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        MlflowClient(f"sqlite:///{folder}/new.db").search_experiments()
        with suppress(FileExistsError):  # Another run was quicker.
            os.link(f"{folder}/new.db", path)


def _now_ms() -> int:
    return int(time.time() * 1000)

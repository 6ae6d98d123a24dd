"""Mirrors a training run to MLflow from a background thread, so that training never waits for it."""

import tempfile
import threading
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from actspan import storage
from actspan.console import note
from actspan.documents import write_document
from actspan.errors import StoppedError, without_credentials
from actspan.tracking import database_of
from actspan.tracking.receipt import read_receipt
from actspan.tracking.store import connect, experiment_id, fault_of

DELIVER_EVERY_SECONDS = 10.0
STEPS_PER_REQUEST = 60  # MLflow takes 1,000 metrics at once
PATIENCE_SECONDS, HURRIED_PATIENCE_SECONDS = 60.0, 5.0
SLOW_BYTES_PER_SECOND = 1e6
NOTHING_LOST = "Nothing is lost: run the same command again to deliver the rest."


class Tracker:
    """The receipt records what MLflow has, so a rerun continues the same run and sends only the rest."""

    def __init__(
        self, uri: str, receipt_location: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
    ) -> None:
        self._uri, self._receipt_location, self._name = uri, receipt_location, name
        self._params = [Param(key, without_credentials(str(value))) for key, value in params.items()]
        self._tags = [RunTag(key, without_credentials(value)) for key, value in tags.items()]
        self._receipt = read_receipt(receipt_location, uri)
        self._queued_steps = dict(self._receipt.delivered_steps)
        self._pending: deque[tuple[str, int, list[Metric]]] = deque()
        self._client: MlflowClient | None = None
        self._results: tuple[Mapping[str, float], Mapping[str, bytes]] | None = None
        self._status, self._expected_by = "RUNNING", 0.0
        self._tried, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._deliver_until_closed, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def __enter__(self) -> Self:
        self.start()
        # A new local database takes seconds of Python to set up, which would slow the first steps.
        if database_of(self._uri):
            self._tried.wait(DELIVER_EVERY_SECONDS)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        was_stopped = kind is not None and issubclass(kind, KeyboardInterrupt | StoppedError)
        self.close("FINISHED" if kind is None else "KILLED" if was_stopped else "FAILED")

    def close(self, status: str) -> None:
        """Waits for as long as deliveries keep coming, and not for a store that hangs."""
        self._status = status
        self._closing.set()
        patience_seconds = PATIENCE_SECONDS if status == "FINISHED" else HURRIED_PATIENCE_SECONDS
        self._expected_by = max(self._expected_by, time.monotonic())
        while self._thread.is_alive() and time.monotonic() < self._expected_by + patience_seconds:
            self._thread.join(0.1)
        if self._thread.is_alive():
            note(f"MLflow at {self._uri} does not answer. {NOTHING_LOST}")

    def run_id(self) -> str | None:
        """None if MLflow has not answered yet."""
        self._tried.wait(DELIVER_EVERY_SECONDS)
        return self._receipt.run_id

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
        earlier_metrics, earlier_files = self._results or ({}, {})
        self._results = {**earlier_metrics, **metrics}, {**earlier_files, **files}

    def _deliver_until_closed(self) -> None:
        warned = False
        while not self._closing.is_set():
            try:
                self._deliver()
            except Exception as error:
                if not warned:
                    note(f"{fault_of(self._uri, error)} Training goes on, and its metrics are kept.")
                warned = True
            self._tried.set()
            self._closing.wait(DELIVER_EVERY_SECONDS)
        try:
            self._deliver_last()
        except Exception as error:  # Stores raise their own kinds, and none may cost the user a run.
            note(f"{fault_of(self._uri, error)} {NOTHING_LOST}")

    def _deliver(self) -> tuple[MlflowClient, str]:
        client, run_id = self._connect()
        while self._pending:
            steps = [self._pending[i] for i in range(min(len(self._pending), STEPS_PER_REQUEST))]
            client.log_batch(run_id, [metric for _, _, metrics in steps for metric in metrics])
            for stage, step, _ in steps:
                self._pending.popleft()
                self._receipt.delivered_steps[stage] = step
            self._expected_by = time.monotonic()
            write_document(self._receipt_location, self._receipt)
        return client, run_id

    def _deliver_last(self) -> None:
        client, run_id = self._deliver()
        if self._results is not None:
            metrics, files = self._results
            client.log_batch(run_id, [Metric(key, value, _now_ms(), 0) for key, value in metrics.items()])
            with tempfile.TemporaryDirectory() as folder:
                for name, content in files.items():
                    storage.write(Path(folder, name), content)
                self._expected_by = time.monotonic() + sum(map(len, files.values())) / SLOW_BYTES_PER_SECOND
                client.log_artifacts(run_id, folder)
        client.set_terminated(run_id, self._status)
        self._receipt.complete = self._results is not None
        write_document(self._receipt_location, self._receipt)

    def _connect(self) -> tuple[MlflowClient, str]:
        if self._client is None or self._receipt.run_id is None:
            client = connect(self._uri)
            if self._receipt.run_id is None:
                self._receipt.run_id = client.create_run(
                    experiment_id(client), run_name=self._name
                ).info.run_id
                write_document(self._receipt_location, self._receipt)
            client.update_run(self._receipt.run_id, status="RUNNING")
            client.log_batch(self._receipt.run_id, params=self._params, tags=self._tags)
            self._client = client
        return self._client, self._receipt.run_id


def _now_ms() -> int:
    return int(time.time() * 1000)

"""`actspan serve`: MLflow's scoring server, behind a check of each request."""

import asyncio
import socket
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import mlflow
import uvicorn
from mlflow.pyfunc import scoring_server
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from actspan import storage
from actspan.console import note
from actspan.errors import ActspanError, first_fault
from actspan.models.card import ModelCard
from actspan.storage import Location
from actspan.workflows.model_store import load_model, save_model
from actspan.workflows.pyfunc import TOKENS, input_shapes, sample_of, save_pyfunc

MAX_CONNECTIONS = 32


class _Body(BaseModel):
    """Numbers only, so that nothing in a request can name a file or a URL."""

    model_config = ConfigDict(extra="forbid", strict=True)

    inputs: dict[
        str, Annotated[list[Annotated[list[float], Field(fail_fast=True)] | int], Field(fail_fast=True)]
    ]
    params: dict[str, float] = {}


def serve(
    model: Location, *, host: str = "127.0.0.1", port: int = 5001, max_request_mib: float = 128
) -> None:
    """Serves until interrupted. It takes weights and settings from `model`, and none of its code."""
    card, network = load_model(model)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise ActspanError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port."
        ) from error
    with listener:
        with tempfile.TemporaryDirectory() as folder:
            save_model(storage.join(folder, "model"), card, network)
            save_pyfunc(Path(folder, "model"), Path(folder, "pyfunc"), with_code=False)
            scoring = scoring_server.init(mlflow.pyfunc.load_model(f"{folder}/pyfunc"))
        note(f"Serving {model} at http://{host}:{listener.getsockname()[1]}/invocations")
        checked = _Checked(scoring, card, int(max_request_mib * 2**20))
        config = uvicorn.Config(checked, log_level="warning", limit_concurrency=MAX_CONNECTIONS)
        uvicorn.Server(config).run([listener])


@dataclass
class _Checked:
    """Left to itself, MLflow reads a body of any size, and answers some faulty ones with a 500."""

    scoring: ASGIApp
    card: ModelCard
    max_bytes: int
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # Parsed JSON takes many times its size.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self.scoring(scope, receive, send)
        request, body = Request(scope, receive), bytearray()
        if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
            fault = "Send JSON, with Content-Type: application/json."
            return await _refusal(415, fault)(scope, receive, send)
        try:
            async for chunk in request.stream():
                body += chunk
                if max(len(body), int(request.headers.get("content-length", 0))) > self.max_bytes:
                    fault = f"The request is over the limit of {self.max_bytes / 2**20:g} MiB."
                    return await _refusal(413, fault)(scope, receive, send)
        except ClientDisconnect:
            return None
        async with self.turn:
            try:
                unread = [await asyncio.to_thread(self._checked, bytes(body))]
            except ActspanError as error:
                return await _refusal(400, str(error))(scope, receive, send)

            async def replay() -> Message:
                return {"type": "http.request", "body": unread.pop()} if unread else await receive()

            return await self.scoring(scope, replay, send)

    def _checked(self, body: bytes) -> bytes:
        try:
            parsed = _Body.model_validate_json(body)
        except ValidationError as error:
            form = '{"inputs": {"STREAM": [[0.1, ...], ...]}, "params": {"fps": 30}}'
            raise ActspanError(f"{first_fault(error):.300}. A request looks like {form}.") from error
        sample_of(self.card, parsed.inputs, parsed.params)
        if parsed.inputs.get(TOKENS) == []:  # In JSON an empty array has no width, which MLflow insists on.
            parsed.inputs[TOKENS] = [[0.0] * input_shapes(self.card)[TOKENS][0]]
        return parsed.model_dump_json().encode()


def _refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error_code": "BAD_REQUEST", "message": message}, status)

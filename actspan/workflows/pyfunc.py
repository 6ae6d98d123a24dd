"""A model in MLflow's pyfunc form: one video's arrays in, a table of detections in seconds out."""

import tempfile
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas
from mlflow.models import ModelSignature
from mlflow.pyfunc.model import PythonModel
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec

from actspan.documents import validated
from actspan.errors import ActspanError, listing
from actspan.models.card import ModelCard
from actspan.storage import Location
from actspan.temporal.sample import MAX_SUBJECTS, Sample, Subjects
from actspan.temporal.timeline import Timing
from actspan.workflows.model_store import load_model, local_predictor

COUNTS, TOKENS = "subject_counts", "subject_tokens"
PARAMS = ("fps", "duration_seconds")  # 0: as in training, and as the features imply
OUTPUTS = {"start": "double", "end": "double", "label": "string", "score": "double", "confident": "boolean"}
# Prediction needs no DeepSpeed or Ray, and actspan's own code travels in the model.
REQUIREMENTS = (
    "fsspec",
    "mlflow",
    "numpy",
    "pyarrow",
    "pydantic",
    "pyyaml",
    "rich",
    "safetensors",
    "torch",
    "zlib-ng",
)
ENTRY_POINT = """\
import mlflow

from actspan.workflows.pyfunc import PyfuncModel

mlflow.models.set_model(PyfuncModel())
"""


class PyfuncModel(PythonModel):
    _skip_type_hint_validation = True  # The signature says what goes in.

    def load_context(self, context: Any) -> None:
        self._card, network = load_model(context.artifacts["model"])
        self._predictor = local_predictor(self._card, network)

    def predict(self, context: Any, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        try:
            (found,) = self._predictor.detect([sample_of(self._card, model_input, params or {})]).values()
        except ActspanError as error:
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from error
        labels = [self._card.classes[label] for label in found.labels]
        columns = *found.bounds.T, labels, found.scores, found.scores >= self._card.score_threshold
        return pandas.DataFrame(dict(zip(OUTPUTS, columns, strict=True)))


def save_pyfunc(model: Location, out: Path, with_code: bool) -> None:
    """`model` is a local folder called `model`."""
    card, _ = load_model(model)
    if card.architecture.method == "pmil" and card.architecture.smil is None:
        raise ActspanError("This P-MIL model has no first stage, so it cannot predict from features alone.")
    inputs = [
        TensorSpec(np.dtype(np.int64 if name == COUNTS else np.float32), (-1, *shape), name)
        for name, shape in input_shapes(card).items()
    ]
    signature = ModelSignature(
        Schema(list(inputs)),
        Schema([ColSpec(kind, name) for name, kind in OUTPUTS.items()]),
        ParamSchema([ParamSpec(name, "double", 0.0) for name in PARAMS]),
    )
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(input example|type hint)")  # The signature is given.
        Path(folder, "entry_point.py").write_text(ENTRY_POINT)
        mlflow.pyfunc.save_model(
            str(out),
            python_model=f"{folder}/entry_point.py",
            artifacts={"model": str(model)},
            code_paths=[str(Path(__file__).parents[1])] if with_code else None,
            signature=signature,
            # A build's own suffix, such as +cpu, is on no public index.
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS],
        )


def input_shapes(card: ModelCard) -> dict[str, tuple[int, ...]]:
    """After the first axis."""
    features = card.features
    shapes: dict[str, tuple[int, ...]] = {name: (width,) for name, width in features.streams.items()}
    if card.architecture.method == "petal" and features.subject_stream:
        shapes |= {COUNTS: (), TOKENS: shapes[features.subject_stream]}
    return shapes


def sample_of(card: ModelCard, inputs: Mapping[str, Any], params: Mapping[str, float]) -> Sample:
    shapes = input_shapes(card)
    if inputs.keys() != shapes.keys() or not params.keys() <= set(PARAMS):
        raise ActspanError(
            f"This model takes the inputs {listing(shapes)} and the params {listing(PARAMS)}, and not "
            f"{listing(name[:60] for name in [*inputs, *params])}."
        )
    arrays = {name: _checked(name, inputs[name], shape) for name, shape in shapes.items()}
    counts, tokens = arrays.pop(COUNTS, None), arrays.pop(TOKENS, None)
    lengths = {len(array) for array in (*arrays.values(), counts) if array is not None}
    if len(lengths) > 1 or not min(lengths):
        raise ActspanError(f"The inputs need one row for each snippet, and have {sorted(lengths)} rows.")
    subjects = None
    if counts is not None and tokens is not None:
        tokens = tokens if counts.any() else tokens[:0]
        if not np.isin(counts, range(MAX_SUBJECTS + 1)).all() or counts.astype(int).sum() != len(tokens):
            raise ActspanError(
                f"{COUNTS} must be from 0 to {MAX_SUBJECTS}, and add up to the rows of {TOKENS}."
            )
        subjects = Subjects(counts.astype(np.int64), tokens, np.zeros((len(tokens), 4)))

    fps, duration_seconds = (params.get(name) or None for name in PARAMS)
    if not all(1e-3 < value < 1e7 for value in (fps, duration_seconds) if value is not None):
        raise ActspanError(f"The params {listing(PARAMS)} must be from 0.001 to 10,000,000, or left out.")
    timing = card.features.timing
    fps = fps or timing.fps or card.features.video_fps
    if not (duration_seconds if timing.span else fps):
        raise ActspanError(f"This model needs the param {PARAMS[timing.span]!r}.")
    timing = validated(Timing, timing.model_dump() | {"fps": fps}, "params")
    return Sample(
        "request", timing.timeline("request", min(lengths), duration_seconds, None), arrays, subjects
    )


def _checked(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    fault = ActspanError(f"{name!r} must hold finite numbers, in the shape {('rows', *shape)}.")
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(values, np.float32) if len(values) else np.zeros((0, *shape), np.float32)
    except ValueError:
        raise fault from None
    if array.shape[1:] != shape or not np.isfinite(array).all():
        raise fault
    return array

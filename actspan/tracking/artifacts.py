"""Models that live in MLflow."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from actspan.errors import ActspanError
from actspan.storage import Location
from actspan.tracking import default_uri

MLFLOW_SCHEMES = ("runs:/", "models:/")


@contextmanager
def model_folder(location: Location) -> Iterator[Location]:
    """The location itself or, for an MLflow URI, a temporary copy."""
    if not str(location).startswith(MLFLOW_SCHEMES):
        yield location
        return
    from mlflow.artifacts import download_artifacts

    with tempfile.TemporaryDirectory() as folder:
        try:
            copy = download_artifacts(str(location), dst_path=folder, tracking_uri=default_uri())
        except Exception as error:  # Each artifact store raises its own kinds.
            raise ActspanError(f"Cannot fetch {location} from MLflow at {default_uri()}: {error}") from error
        yield copy

"""Models that live in MLflow."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from actspan.errors import ActspanError
from actspan.storage import Location
from actspan.tracking import default_uri, registry_uri

MLFLOW_SCHEMES = ("runs:/", "models:/")
IN_PYFUNC = "artifacts/model"


@contextmanager
def model_folder(location: Location, tracking_uri: str | None = None) -> Iterator[Location]:
    """The location itself or, for an MLflow URI, a temporary copy. A pyfunc model's code is not run."""
    if not str(location).startswith(MLFLOW_SCHEMES):
        yield location
        return
    from mlflow.artifacts import download_artifacts

    from actspan.tracking.store import default_store

    uri = tracking_uri or default_uri()
    # A registered model's weights lie beside some hundreds of files of code.
    is_whole_version = re.fullmatch(r"models:/[^/@]+[/@][^/]+", str(location))
    source = f"{location}/{IN_PYFUNC}" if is_whole_version else str(location)
    with tempfile.TemporaryDirectory() as folder, default_store(uri):
        try:
            copy = download_artifacts(
                source, dst_path=folder, tracking_uri=uri, registry_uri=registry_uri(uri)
            )
        except Exception as error:  # Each artifact store raises its own kinds.
            raise ActspanError(f"Cannot fetch {location} from MLflow at {uri}: {error}") from error
        yield copy

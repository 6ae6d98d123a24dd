"""The public functions, one for each command."""

import actspan.tracking  # noqa: F401 (MLflow must be quietened before any of them imports it)

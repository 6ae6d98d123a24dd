"""The training loop and what it needs to run on several ranks."""

import actspan.tracking  # noqa: F401 (DeepSpeed imports MLflow, which must be quietened first)

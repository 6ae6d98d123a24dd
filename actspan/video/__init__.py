"""From video files to samples. Its libraries are the `video` extra."""

import os
from importlib.util import find_spec

from actspan.errors import ActspanError

if missing := [name for name in ("av", "cv2", "timm", "torchvision", "transformers") if not find_spec(name)]:
    raise ActspanError(
        f"Reading video needs {', '.join(missing)}. In actspan's folder, run: pip install '.[video]'"
    )

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Otherwise transformers asks the hub to convert a model that has no safetensors file.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")

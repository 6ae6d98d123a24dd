"""Hugging Face models, loaded strictly, and what running one on frames takes."""

import hashlib
import os
from collections.abc import Callable, Sequence
from itertools import groupby, islice
from typing import Any, Generic, TypeVar

import numpy as np
import torch
import transformers
from torch import Tensor

from actspan.errors import ActspanError, listing

# We read the last hidden state, so a checkpoint may lack these.
UNUSED_WEIGHTS = ("pooler.", "mask_token")

Output = TypeVar("Output")


def full_name(name: str) -> str:
    """An id as it is, and a folder by a path that holds in any working folder."""
    return os.path.abspath(name) if os.path.isdir(name) else name


def load(auto_class: Any, name: str, role: str) -> tuple[Any, Any]:
    """The model, and its image processor. No code from the model's repository is run."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = auto_class.from_pretrained(
            name,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # They are named below.
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # The hub's client, safetensors and each model raise their own kinds.
        cause = " ".join(str(error).split())
        raise ActspanError(
            f"Cannot load the {role} {name!r}, which must be a Hugging Face id, or a folder with "
            f"config.json, preprocessor_config.json and weights: {cause:.300}"
        ) from error
    # transformers leaves these random, and carries on.
    unloaded = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    if unloaded := sorted(key for key in unloaded if not any(part in key for part in UNUSED_WEIGHTS)):
        raise ActspanError(f"The {role} {name!r} has no fitting weights for {listing(unloaded, 3)}.")
    return model.eval(), processor


def weights_digest(model: torch.nn.Module) -> str:
    """Ignores the weights' names and order, which change between releases of transformers."""
    digests = [
        hashlib.sha256(value.detach().contiguous().numpy().data).digest()
        for name, value in model.named_parameters()
        if not any(part in name for part in UNUSED_WEIGHTS)
    ]
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


class Normaliser:
    """The stock processor's scaling, on the model's device."""

    def __init__(self, processor: Any, device: torch.device, dtype: torch.dtype) -> None:
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
        scale = processor.rescale_factor if processor.do_rescale else 1.0
        self._device, self._dtype = device, dtype
        self._gain = scale / torch.tensor(std, device=device)
        self._offset = -torch.tensor(mean, device=device) / torch.tensor(std, device=device)

    def __call__(self, pictures: Sequence[np.ndarray]) -> Tensor:
        """[pictures, 3, height, width], with the channels last in memory."""
        stacked = torch.from_numpy(np.stack(pictures)).to(self._device)
        return torch.addcmul(self._offset, stacked, self._gain).to(self._dtype).permute(0, 3, 1, 2)


class OncePerFrame(Generic[Output]):
    """Runs a model on the frames that it has not seen. Frames come in order, so it forgets the early ones."""

    def __init__(self, run: Callable[[list[np.ndarray]], Sequence[Output]], batch_size: int) -> None:
        self._run, self._batch_size = run, batch_size
        self._outputs: dict[int, Output] = {}

    def __call__(self, pictures: dict[int, np.ndarray]) -> dict[int, Output]:
        first = min(pictures)
        self._outputs = {frame: output for frame, output in self._outputs.items() if frame >= first}
        new = [frame for frame in pictures if frame not in self._outputs]
        for _, alike in groupby(new, lambda frame: pictures[frame].shape):  # A stream may change its size.
            while batch := list(islice(alike, self._batch_size)):
                self._outputs |= zip(batch, self._run([pictures[frame] for frame in batch]), strict=True)
        return self._outputs

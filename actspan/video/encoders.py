"""Encoders, which give each snippet a spatial map [rows, columns, channels]."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from actspan.errors import ActspanError
from actspan.video import pretrained
from actspan.video.pretrained import Normaliser, OncePerFrame

PRESETS = {"videomae": "MCG-NJU/videomae-base-finetuned-kinetics"}
BATCH_FRAMES = {"cpu": 8, "cuda": 128}

# Takes each snippet's frame numbers and their pictures. Returns [snippets, rows, columns, channels].
MapMaker = Callable[[Sequence[list[int]], Sequence[list[np.ndarray]]], Tensor]


class Encoder(ABC):
    def __init__(
        self, name: str, model: Any, processor: Any, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.name, self.digest = name, pretrained.weights_digest(model)
        size = processor.crop_size if processor.do_center_crop else processor.size
        self.size_pixels: int = size.get("height") or size["shortest_edge"]
        self.batch_frames = BATCH_FRAMES[device.type]
        self._model, self._normalise = model.to(device, dtype), Normaliser(processor, device, dtype)

    @abstractmethod
    def timing_with(self, chosen: dict[str, float]) -> dict[str, float]:
        """`Timing`'s fields: those chosen, and its defaults for the rest."""

    @abstractmethod
    def seen_ticks(self, stride: int, window: int) -> list[int]:
        """The frames of a window that it looks at."""

    @abstractmethod
    def map_maker(self) -> MapMaker:
        """For one stream of one video, whose snippets come in order."""

    def _grid(self, tokens: Tensor) -> Tensor:
        """Patch tokens [..., tokens, channels] lie row by row, after any class and register tokens."""
        side, patch = math.isqrt(tokens.shape[-2]), getattr(self._model.config, "patch_size", None)
        if isinstance(patch, int):
            side = min(side, self.size_pixels // patch)
        return tokens[..., -side * side :, :].unflatten(-2, (side, side))


class ImageEncoder(Encoder):
    """Sees one frame per stride. A snippet's map is the mean over those in its window."""

    def timing_with(self, chosen: dict[str, float]) -> dict[str, float]:
        stride = chosen.get("stride_frames", 4)
        return {"stride_frames": stride, "window_frames": stride, "fps": 30} | chosen

    def seen_ticks(self, stride: int, window: int) -> list[int]:
        count = max(1, window // stride)
        first = (window - (count - 1) * stride) // 2
        return list(range(first, first + count * stride, stride))

    def map_maker(self) -> MapMaker:
        encode = OncePerFrame(self._encode, self.batch_frames)

        def maps(frames: Sequence[list[int]], pictures: Sequence[list[np.ndarray]]) -> Tensor:
            encoded = encode(dict(zip(chain(*frames), chain(*pictures), strict=True)))
            return torch.stack([torch.stack([encoded[frame] for frame in own]).mean(0) for own in frames])

        return maps

    def _encode(self, pictures: list[np.ndarray]) -> Sequence[Tensor]:
        hidden = self._model(pixel_values=self._normalise(pictures)).last_hidden_state.float()
        return (hidden.permute(0, 2, 3, 1) if hidden.ndim == 4 else self._grid(hidden)).unbind()


class VideoMaeEncoder(Encoder):
    """Sees every frame of the window. A snippet's map is the mean over time."""

    def timing_with(self, chosen: dict[str, float]) -> dict[str, float]:
        """PETAL's: 15 fps, and windows that overlap by three quarters."""
        frames = self._model.config.num_frames
        return {"stride_frames": max(1, frames // 4), "window_frames": frames, "fps": 15} | chosen

    def seen_ticks(self, stride: int, window: int) -> list[int]:
        if window != self._model.config.num_frames:
            raise ActspanError(
                f"The encoder {self.name!r} takes a --window of {self._model.config.num_frames} frames."
            )
        return list(range(window))

    def map_maker(self) -> MapMaker:
        config = self._model.config
        clips_at_once = max(1, 4 * self.batch_frames // config.num_frames)

        def maps(_: Sequence[list[int]], pictures: Sequence[list[np.ndarray]]) -> Tensor:
            parts = []
            for first in range(0, len(pictures), clips_at_once):
                clips = self._normalise(list(chain(*pictures[first : first + clips_at_once])))
                tokens = self._model(
                    pixel_values=clips.unflatten(0, (-1, config.num_frames))
                ).last_hidden_state
                # Tokens are ordered by time, then row, then column.
                by_time = tokens.float().unflatten(1, (config.num_frames // config.tubelet_size, -1))
                parts.append(self._grid(by_time.mean(1)))
            return torch.cat(parts)

        return maps


def load_encoder(name: str, device: torch.device, dtype: torch.dtype) -> Encoder:
    name = pretrained.full_name(name)
    name = PRESETS.get(name, name)
    model, processor = pretrained.load(transformers.AutoModel, name, "encoder")
    model = getattr(model, "vision_model", model)  # CLIP and its kin have a text half too.
    config = model.config
    if config.model_type == "videomae":
        return VideoMaeEncoder(name, model, processor, device, dtype)
    # A masked autoencoder shuffles its tokens, other video models order theirs in their own ways, and an
    # encoder-decoder's are queries.
    is_unordered = any(hasattr(config, key) for key in ("mask_ratio", "num_frames", "frames_per_clip"))
    if model.main_input_name != "pixel_values" or config.is_encoder_decoder or is_unordered:
        raise ActspanError(
            f"{name!r} is a {config.model_type} model, which gives no spatial map that actspan can read. "
            "Use VideoMAE, or an image encoder such as DINOv2, ViT, CLIP or ResNet."
        )
    return ImageEncoder(name, model, processor, device, dtype)

"""Synthetic videos, and small randomly initialised models to read them with."""

from fractions import Fraction

import av
import numpy as np

SIZE = 32
CLOCK = Fraction(1, 90_000)


def film(path, times, picture, rotation=0, size=(64, 48), codec="libx264"):
    """A frame at each of `times` but the last, the end. `picture(seconds)` is a colour or an image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            codec, rate=Fraction(1 / (times[-1] - times[-2])).limit_denominator(1001)
        )
        stream.width, stream.height = size
        stream.pix_fmt = "yuv420p" if size[0] % 2 == size[1] % 2 == 0 else "yuv444p"
        stream.time_base = stream.codec_context.time_base = CLOCK
        if rotation:
            stream.set_display_rotation(rotation)
        for seconds in times[:-1]:
            pixels = np.broadcast_to(np.uint8(picture(seconds)), (size[1], size[0], 3))
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts, frame.time_base = round(seconds / CLOCK), CLOCK
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def steady(seconds, fps):
    return np.arange(round(seconds * fps) + 1) / fps


def save_encoder(folder, kind="ViT", seed=0, **changes):
    import torch
    import transformers

    torch.manual_seed(seed)
    sizes = {"image_size": SIZE, "patch_size": 8, "hidden_size": 16, "intermediate_size": 16}
    config = getattr(transformers, f"{kind}Config")(
        **sizes | {"num_hidden_layers": 1, "num_attention_heads": 2} | changes
    )
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    square = {"height": SIZE, "width": SIZE}
    sides = {"size": square} if kind == "ViT" else {"size": {"shortest_edge": SIZE}, "crop_size": square}
    getattr(transformers, f"{kind}ImageProcessor")(**sides).save_pretrained(folder)
    return folder

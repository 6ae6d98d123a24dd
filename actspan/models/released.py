"""Reads the checkpoints that ActionFormer's authors release."""

import io
import re

import torch
from torch import Tensor

from actspan.errors import ActspanError, listing
from actspan.models.actionformer import STEM_BLOCKS

PROJECTIONS = ("query", "key", "value")


def read_checkpoint(content: bytes, name: str) -> dict[str, Tensor]:
    """The averaged weights, which the authors evaluate. Nothing in the file can run code."""
    try:
        checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many kinds, and its messages suggest loading unsafely.
        raise ActspanError(
            f"{name} is not a PyTorch checkpoint of tensors and plain values only. "
            "It is damaged, or holds objects that could run code."
        ) from error
    weights = checkpoint.get("state_dict_ema") if isinstance(checkpoint, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(value, Tensor) for value in weights.values()):
        raise ActspanError(f"{name} has no 'state_dict_ema', so it is not in ActionFormer's released layout.")
    return {str(key).removeprefix("module."): value.float() for key, value in weights.items()}


def convert(released: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """The same weights under `Localizer`'s names and shapes. Each must be present, and each is used."""
    unused = dict(released)
    converted: dict[str, Tensor] = {}

    def take(key: str) -> Tensor:
        if key not in unused:
            raise ActspanError(f"{name} lacks the weight {key!r}.")
        return unused.pop(key)

    def count(pattern: str) -> int:
        return 1 + max((int(found[1]) for key in released if (found := re.match(pattern, key))), default=-1)

    def norm(ours: str, theirs: str) -> None:
        for part in ("weight", "bias"):
            converted[f"{ours}.{part}"] = take(f"{theirs}.{part}").flatten()

    def linear(ours: str, theirs: str) -> None:
        converted[f"{ours}.weight"] = take(f"{theirs}.weight").squeeze(-1)
        converted[f"{ours}.bias"] = take(f"{theirs}.bias")

    def stack(ours: str, convolutions: str, norms: str, depth: int) -> None:
        for i in range(depth):
            converted[f"{ours}.convolutions.{i}.weight"] = take(f"{convolutions}.{i}.conv.weight").mT
            norm(f"{ours}.norms.{i}", f"{norms}.{i}")

    def block(ours: str, theirs: str) -> None:
        def stacked(suffix: str) -> Tensor:
            return torch.stack([take(f"{theirs}.attn.{projection}{suffix}") for projection in PROJECTIONS])

        norm(f"{ours}.attention_norm", f"{theirs}.ln1")
        converted[f"{ours}.attention.depthwise_weight"] = stacked("_conv.conv.weight").mT
        converted[f"{ours}.attention.norm_gain"] = stacked("_norm.weight").flatten(1)
        converted[f"{ours}.attention.norm_bias"] = stacked("_norm.bias").flatten(1)
        converted[f"{ours}.attention.weight"] = stacked(".weight").squeeze(-1)
        converted[f"{ours}.attention.bias"] = stacked(".bias")
        linear(f"{ours}.attention.output", f"{theirs}.attn.proj")
        norm(f"{ours}.feed_forward_norm", f"{theirs}.ln2")
        linear(f"{ours}.feed_forward.expand", f"{theirs}.mlp.0")
        linear(f"{ours}.feed_forward.contract", f"{theirs}.mlp.3")
        scales = [take(f"{theirs}.drop_path_{branch}.scale").flatten() for branch in ("attn", "mlp")]
        converted[f"{ours}.branch_scales"] = torch.stack(scales)

    stack("embedding", "backbone.embd", "backbone.embd_norm", depth=2)
    levels = count(r"backbone\.branch\.(\d+)\.") + 1
    for i in range(STEM_BLOCKS):
        block(f"blocks.{i}", f"backbone.stem.{i}")
    for i in range(levels - 1):
        block(f"blocks.{STEM_BLOCKS + i}", f"backbone.branch.{i}")
    for i in range(levels):
        norm(f"necks.{i}", f"neck.fpn_norms.{i}")
    for ours, theirs, output in (
        ("classifier", "cls_head", "cls_head"),
        ("regressor", "reg_head", "offset_head"),
    ):
        stack(f"{ours}.tower", f"{theirs}.head", f"{theirs}.norm", count(r"cls_head\.head\.(\d+)\."))
        converted[f"{ours}.output.weight"] = take(f"{theirs}.{output}.conv.weight").mT
        converted[f"{ours}.output.bias"] = take(f"{theirs}.{output}.conv.bias")
    converted["level_scales"] = torch.stack([take(f"reg_head.scale.{i}.scale") for i in range(levels)])
    if unused:
        raise ActspanError(
            f"{name} has weights for layers that actspan does not build: {listing(unused, 3)}."
        )
    return {f"detector.{key}": value.contiguous() for key, value in converted.items()}


def sizes(weights: dict[str, Tensor]) -> tuple[dict[str, int], int, int]:
    """What converted weights imply: `model.*` keys, the input width and the number of classes."""
    width, _, inputs = weights["detector.embedding.convolutions.0.weight"].shape
    tower_depth = sum(key.startswith("detector.classifier.tower.convolutions.") for key in weights)
    keys = {
        "width": width,
        "levels": len(weights["detector.level_scales"]),
        "head_convolutions": tower_depth + 1,
    }
    return keys, inputs, len(weights["detector.classifier.output.bias"])

"""Reads the checkpoints that ActionFormer's authors release."""

import re

import torch
from torch import Tensor

from actspan.models.foreign import ForeignWeights
from actspan.models.supervised.actionformer import STEM_BLOCKS
from actspan.temporal.sample import DEFAULT_STREAM

ENTRY = "state_dict_ema"  # The authors evaluate the averaged weights.
PROJECTIONS = ("query", "key", "value")


def convert(released: ForeignWeights) -> dict[str, Tensor]:
    """The same weights under `Localizer`'s names and shapes."""
    keys, take = list(released.unused), released.take
    converted: dict[str, Tensor] = {}

    def count(pattern: str) -> int:
        return 1 + max((int(found[1]) for key in keys if (found := re.match(pattern, key))), default=-1)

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
    released.require_all_taken()
    return {f"detector.{key}": value.contiguous() for key, value in converted.items()}


def sizes(weights: dict[str, Tensor]) -> tuple[dict[str, int], dict[str, int], int]:
    """What converted weights imply: `model.*` keys, the stream's width and the number of classes."""
    width, _, inputs = weights["detector.embedding.convolutions.0.weight"].shape
    tower_depth = sum(key.startswith("detector.classifier.tower.convolutions.") for key in weights)
    keys = {
        "width": width,
        "levels": len(weights["detector.level_scales"]),
        "head_convolutions": tower_depth + 1,
    }
    return keys, {DEFAULT_STREAM: inputs}, len(weights["detector.classifier.output.bias"])

"""Reads the checkpoint that P-MIL's authors release: a bare state dict of the second stage."""

import torch
from torch import Tensor

from actspan.models.foreign import ForeignWeights

ENTRY = None
STREAMS = {"rgb": "prop_v_backbone", "flow": "prop_f_backbone"}
HEADS = ("prop_classifier", "prop_attention", "prop_completeness")


def convert(theirs: ForeignWeights) -> dict[str, Tensor]:
    converted: dict[str, Tensor] = {}
    for branch, prefix in enumerate(STREAMS.values()):
        for part in ("weight", "bias"):

            def take(layer: str, key: str = f"{prefix}.{{}}.{part}") -> Tensor:
                value = theirs.take(key.format(layer))
                return value.squeeze(2) if value.ndim == 3 else value

            own = {
                "fusion": take("prop_fusion.0"),
                "hidden": torch.cat([take(f"{head}.0") for head in HEADS]),
            }
            own |= {f"outputs.{place}": take(f"{head}.2") for place, head in enumerate(HEADS)}
            converted |= {f"pmil.branches.{branch}.{layer}.{part}": value for layer, value in own.items()}
    theirs.require_all_taken()
    return converted


def sizes(weights: dict[str, Tensor]) -> tuple[dict[str, int], dict[str, int], int]:
    """What converted weights imply: `model.*` keys, the streams' widths and the number of classes."""
    shapes = [weights[f"pmil.branches.{branch}.fusion.weight"].shape for branch in range(len(STREAMS))]
    widths = {stream: inputs // 3 for stream, (_, inputs) in zip(STREAMS, shapes, strict=True)}
    return {"width": shapes[0][0]}, widths, len(weights["pmil.branches.0.outputs.0.bias"]) - 1

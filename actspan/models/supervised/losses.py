"""Focal loss on every point, and an IoU loss on the positive ones."""

import torch
from torch import Tensor
from torch.nn import functional

from actspan.models.method import Objective
from actspan.models.supervised.actionformer import PointOutputs
from actspan.models.supervised.config import LossConfig
from actspan.models.supervised.targets import Targets

FOCAL_ALPHA = 0.25
NORMALISER_MOMENTUM = 0.9


class DetectionLoss(Objective):
    normaliser: Tensor

    def __init__(self, config: LossConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("normaliser", torch.tensor(config.initial_normaliser))

    def begin_step(self, counts: Tensor, progress: float) -> None:
        (positives,) = counts
        self.normaliser.lerp_(positives.clamp(min=1).float(), 1 - NORMALISER_MOMENTUM)

    def forward(self, outputs: PointOutputs, targets: Targets) -> dict[str, Tensor]:
        smoothing = self.config.label_smoothing
        classes = targets.classes * (1 - smoothing) + smoothing / (targets.classes.shape[1] + 1)
        logits, offsets = outputs
        if len(offsets) == len(logits):  # Both heads gave every point, and perhaps filler.
            logits, offsets = logits[: len(classes)], offsets.index_select(0, targets.positives)
        offsets = torch.where(targets.known_edges, offsets, targets.offsets)
        regression = iou_loss(offsets, targets.offsets, with_distance=self.config.regression == "diou")
        regression = self.config.lambda_regression * regression @ targets.weights[targets.positives]
        focal = focal_loss(logits, classes).sum(1) @ targets.weights
        return {"focal": focal / self.normaliser, "regression": regression / self.normaliser}


def focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """For each logit, with a focusing exponent of 2."""
    miss = torch.lerp(targets, 1 - targets, logits.sigmoid())
    alpha = (1 - FOCAL_ALPHA) + (2 * FOCAL_ALPHA - 1) * targets
    return alpha * miss**2 * functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def iou_loss(offsets: Tensor, targets: Tensor, with_distance: bool) -> Tensor:
    """The DIoU loss of offsets [points, 2]. Without the distance it is GIoU: both hold their point."""
    hull = torch.maximum(offsets, targets).sum(1).clamp(min=1e-8)
    loss = 1 - torch.minimum(offsets, targets).sum(1) / hull
    if with_distance:
        error = offsets - targets
        loss = loss + ((error[:, 1] - error[:, 0]) / 2 / hull) ** 2
    return loss

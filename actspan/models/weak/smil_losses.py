"""CO2-Net's six losses. The plain network has the first three."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from actspan.models.method import Objective
from actspan.models.weak.config import SmilConfig
from actspan.models.weak.mil import mil_loss, top_k
from actspan.models.weak.smil_network import SmilOutputs

COACTIVITY_MARGIN = 0.5


class SmilTargets(NamedTuple):
    labels: Tensor  # [videos, classes]
    shared: Tensor  # [cases, 3]: two paired videos, and a class that they share


class SmilLoss(Objective):
    def __init__(self, config: SmilConfig) -> None:
        super().__init__()
        self.config, self.is_co2 = config.loss, config.model.network == "co2"

    def begin_step(self, counts: Tensor, progress: float) -> None:
        self.videos, self.cases = counts.clamp(min=1)

    def forward(self, outputs: SmilOutputs, targets: SmilTargets) -> dict[str, Tensor]:
        config, logits, attentions = self.config, outputs.logits, outputs.attentions
        attention = attentions.mean(0)
        floor = logits.min(-1, keepdim=True).values if self.is_co2 else 0
        suppressed = attention[..., None] * (logits - floor) + floor
        k = top_k(logits.shape[1], config.top_k_divisor)
        sums = {
            "base": mil_loss(logits.topk(k, 1).values.mean(1), targets.labels, with_background=True),
            "suppressed": mil_loss(
                suppressed.topk(k, 1).values.mean(1), targets.labels, with_background=False
            ),
            "sparsity": config.lambda_sparsity * attention.mean(1).sum(),
        }
        if not self.is_co2:
            return {name: total / self.videos for name, total in sums.items()}

        misfit = 1 - torch.cat([attention[None], attentions]) - logits.softmax(-1)[..., -1]
        sums["guide"] = config.lambda_guide * misfit.abs().mean((0, 2)).sum()
        sums["mutual"] = (
            config.lambda_mutual * (attentions - attentions.flip(0).detach()).square().mean((0, 2)).sum()
        )
        coactivity = config.lambda_coactivity * _coactivity(outputs.features, suppressed, targets.shared)
        return {name: total / self.videos for name, total in sums.items()} | {
            "coactivity": coactivity / self.cases
        }


def _coactivity(features: Tensor, suppressed: Tensor, shared: Tensor) -> Tensor:
    """Paired videos' actions should be more alike than either is to the other's background."""
    videos, classes = shared[:, :2].flatten(), shared[:, 2].repeat_interleave(2)
    weights = suppressed[videos, :, classes].softmax(1)  # [2 * cases, snippets]
    weights = torch.stack([weights, (1 - weights) / max(weights.shape[1] - 1, 1)], dim=1)
    pooled = (weights.to(features.dtype) @ features.index_select(0, videos)).float()
    action, background = pooled.unflatten(0, (len(shared), 2)).unbind(2)  # [cases, 2, width]
    alike = functional.cosine_similarity(action, action.flip(1), dim=-1)
    unlike = functional.cosine_similarity(action, background.flip(1), dim=-1)
    return (unlike - alike + COACTIVITY_MARGIN).relu().sum() / 2

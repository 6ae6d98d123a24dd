"""P-MIL's losses, over all the batch's proposals at once. Each stream learns from the other's attention."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actspan.models.method import Objective
from actspan.models.weak.config import PmilLossConfig
from actspan.models.weak.mil import mil_loss, top_k
from actspan.models.weak.pmil_network import PmilOutputs
from actspan.temporal.segments import overlap_pairs, starts_of, tiou

# exp() of a logit this far below its video's best is still above zero in float64.
MIN_RELATIVE_LOGIT = -700.0

Overlaps = tuple[np.ndarray, np.ndarray]  # proposals that overlap, [2, pairs], and their tIoUs, [pairs]


class PmilTargets(NamedTuple):
    labels: Tensor  # [videos, classes]
    counts: list[int]  # each video's proposals; at least one
    videos: Tensor  # [proposals]
    shares: Tensor  # [proposals]: one over its video's count
    pairs: Tensor  # [2, pairs]: the overlap matrix's entries, by row. Each proposal overlaps itself.
    pair_tious: Tensor  # [pairs]
    true_classes: Tensor  # [videos, most labels]; a video with fewer is filled with classes that it lacks


def overlaps_of(bounds: np.ndarray) -> Overlaps:
    same = np.zeros(len(bounds))
    rows, columns = overlap_pairs(same, bounds, same, bounds)
    tious = tiou(bounds[rows], bounds[columns])
    empty = np.flatnonzero(bounds[:, 0] == bounds[:, 1])
    pairs = np.concatenate([np.stack([rows, columns])[:, tious > 0], np.stack([empty, empty])], axis=1)
    return pairs, np.append(tious[tious > 0], np.ones(len(empty))).astype(np.float32)


def pmil_targets(
    bounds: Sequence[np.ndarray], labels: Tensor, known: Sequence[Overlaps | None] = ()
) -> PmilTargets:
    """`known` has the videos' overlaps, where they were kept."""
    counts = list(map(len, bounds))
    videos = np.repeat(np.arange(len(bounds)), counts)
    overlaps = [kept or overlaps_of(own) for own, kept in zip_longest(bounds, known)]
    firsts = starts_of(np.array(counts, np.int64))
    shifted = [pairs + first for (pairs, _), first in zip(overlaps, firsts, strict=True)]
    return PmilTargets(
        labels,
        counts,
        torch.from_numpy(videos),
        torch.from_numpy(1 / np.array(counts, np.float32)[videos]),
        torch.from_numpy(np.concatenate([np.zeros((2, 0), np.int64), *shifted], axis=1)),
        torch.from_numpy(np.concatenate([np.zeros(0, np.float32), *(tious for _, tious in overlaps)])),
        labels.topk(int(labels.sum(1).numpy().max(initial=1)), dim=1).indices,
    )


class PmilLoss(Objective):
    def __init__(self, config: PmilLossConfig) -> None:
        super().__init__()
        self.config = config

    def begin_step(self, counts: Tensor, progress: float) -> None:
        (self.videos,) = counts
        ramped = min(1.0, progress / self.config.ramp_share) if self.config.ramp_share else 1.0
        self.ramp = math.exp(-5 * (1 - ramped) ** 2)

    def forward(self, outputs: PmilOutputs, targets: PmilTargets) -> dict[str, Tensor]:
        config, streams = self.config, len(outputs.logits)
        both = torch.stack([outputs.logits, outputs.logits * outputs.attention[..., None]])
        base, suppressed = _top_k_means(both, targets.counts, config.top_k_divisor)
        others = outputs.attention.detach().flip(0)  # With one stream, that is its own.
        completeness = torch.stack(
            [completeness_targets(own, targets, config.instance_threshold) for own in others]
        )
        errors = (outputs.completeness - completeness).square() @ targets.shares
        sums = {
            "base": config.lambda_base * mil_loss(base, targets.labels, with_background=True),
            "suppressed": mil_loss(suppressed, targets.labels, with_background=False),
            "completeness": self.ramp * config.lambda_comp * errors.sum(),
        }
        if streams == 2 and config.lambda_irc:
            sums["irc"] = self.ramp * config.lambda_irc * _rank_consistency(outputs.logits, others, targets)
        return {name: total / (streams * self.videos) for name, total in sums.items()}


def completeness_targets(attention: Tensor, targets: PmilTargets, threshold: float) -> Tensor:
    """PCE: each proposal's best tIoU with the pseudo instances, which greedy NMS picks by attention.

    In each round, every candidate that outranks all those it overlaps is picked at once.
    """
    rows, columns = targets.pairs
    candidates = attention > threshold * _by_video(attention, targets, "amax")
    ranks = attention.argsort(descending=True, stable=True).argsort()
    picked = torch.zeros_like(candidates)
    while len(rows := rows[live := candidates[rows] & candidates[columns]]):
        columns = columns[live]
        winners = candidates & (ranks.scatter_reduce(0, rows, ranks[columns], "amin") == ranks)
        picked |= winners
        candidates[rows[winners[columns]]] = False
    to_picked = targets.pair_tious * picked[targets.pairs[1]]
    return torch.zeros_like(attention).scatter_reduce(0, targets.pairs[0], to_picked, "amax")


def _rank_consistency(logits: Tensor, other_attentions: Tensor, targets: PmilTargets) -> Tensor:
    """IRC: the KL divergence between the streams' softmaxes over each anchor's cluster, summed."""
    classes = targets.true_classes[targets.videos]
    own = logits.gather(2, classes.expand(2, -1, -1)).double().movedim(0, 1)  # [proposals, streams, labels]
    own = (own - _by_video(own.detach(), targets, "amax")).clamp(min=MIN_RELATIVE_LOGIT)
    other = own.detach().flip(1)
    # A cluster's softmax is exp(logit) over the cluster's sum, and each sum is a row of one product.
    terms = torch.stack([own.exp(), other.exp() * (other - own)], dim=1)
    sums = torch.zeros_like(terms).index_add_(0, targets.pairs[0], terms.index_select(0, targets.pairs[1]))
    own_sums, weighted = sums.unbind(1)
    other_sums = own_sums.detach().flip(1)
    divergences = weighted / other_sums - other_sums.log() + own_sums.log()

    attention = other_attentions.T.double()
    anchors = (attention > _by_video(attention, targets, "mean")).double()
    is_true = targets.labels.gather(1, targets.true_classes)
    class_shares = (is_true / is_true.sum(1, keepdim=True).clamp(min=1))[targets.videos]
    anchor_shares = anchors / _by_video(anchors, targets, "sum").clamp(min=1)
    return (divergences * anchor_shares[:, :, None] * class_shares[:, None]).sum().float()


def _by_video(values: Tensor, targets: PmilTargets, reduction: str) -> Tensor:
    """For each proposal, the reduction of `values` [proposals, ...] over its video."""
    index = targets.videos.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    reduced = values.new_zeros(len(targets.counts), *values.shape[1:])
    return reduced.scatter_reduce(0, index, values, reduction, include_self=False)[targets.videos]


def _top_k_means(values: Tensor, counts: list[int], divisor: float) -> Tensor:
    """[..., videos, classes + 1], from `values` [..., proposals, classes + 1]."""
    if not counts:
        return values
    means = [
        own.topk(top_k(own.shape[-2], divisor), -2, sorted=False).values.mean(-2)
        for own in values.split(counts, -2)
    ]
    return torch.stack(means, dim=-2)

"""One optimiser step, and the state that it changes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from actspan.distributed import stopping
from actspan.distributed.config import TrainConfig
from actspan.distributed.hardware import compute_dtype
from actspan.distributed.loader import Hand
from actspan.distributed.ranks import Ranks
from actspan.distributed.zero import MOMENTS, ZeroEngine
from actspan.errors import ActspanError, listing
from actspan.models.layers import is_matrix
from actspan.models.method import Method, to_device

Tensors = dict[str, Tensor]


class Trainer:
    def __init__(self, network: nn.Module, method: Method, config: TrainConfig, ranks: Ranks) -> None:
        self.config, self.ranks = config, ranks
        self.dtype = compute_dtype(config.precision, ranks.device)
        self._network = network.to(ranks.device)
        self._objective = method.build_objective().to(ranks.device)
        default_stage = 2 if ranks.count > 1 else 0
        stage = default_stage if config.zero_stage is None else config.zero_stage
        # Stage 3 moves the weights about in memory.
        may_graph = config.cuda_graphs and ranks.device.type == "cuda" and stage < 3
        steady = method.for_graphs() if may_graph else None
        self.method = steady or method  # which must make the batches
        self.zero = ZeroEngine(
            network,
            _optimiser(network, config),
            stage,
            config.accumulation,
            config.clip_norm,
            steady is not None,
        )
        self.should_stop = False  # whether any rank had been sent SIGTERM by the last step
        self._average = [weight.clone() for weight in self.zero.local_weights() if config.ema_decay]

    def step(self, hands: Sequence[Hand], step: int, total_steps: int, progress: float) -> dict[str, float]:
        """Takes step number `step`, from 0. Returns the global batch's losses."""
        own_counts = [torch.cat([hand.batch.counts, torch.tensor([hand.batch.snippets])]) for hand in hands]
        counts = self.ranks.sum(torch.stack(own_counts).sum(0))
        self._objective.begin_step(counts[:-1], progress)
        lr = self.config.lr_at(step, total_steps)
        self.zero.set_lr(lr)

        hand_terms = []
        for hand in hands:
            inputs, targets = to_device((hand.batch.inputs, hand.batch.targets), self.ranks.device)
            terms = self._objective(self.zero.engine(inputs, self.dtype), targets)
            stacked = torch.stack(list(terms.values()))
            # The terms are shares of the global loss, but DeepSpeed averages over ranks and passes.
            self.zero.descend(stacked.sum() * self.ranks.count * len(hands))
            hand_terms.append(stacked.detach())
        own_totals = nn.functional.pad(
            torch.stack(hand_terms).sum(0), (0, 1), value=stopping.requested.is_set()
        )
        *totals, stop_requests = self.ranks.sum(own_totals).tolist()
        self.should_stop = stop_requests > 0
        gradient_norm = self.zero.gradient_norm()
        if not math.isfinite(sum(totals) + gradient_norm):
            raise self._divergence(step, hands, hand_terms, math.isfinite(sum(totals)))

        if self._average:
            torch._foreach_lerp_(self._average, self.zero.local_weights(), 1 - self.config.ema_decay_at(step))
        return {
            "loss": sum(totals),
            **{f"loss_{name}": total for name, total in zip(terms, totals, strict=True)},
            "lr": lr,
            "gradient_norm": gradient_norm,
            "snippets": int(counts[-1]),
        }

    def averaged_weights(self) -> Tensors:
        return self.zero.whole(self._average or self.zero.local_weights()) | self._buffers()

    def state(self) -> dict[str, Tensors]:
        return {
            "weights": self.zero.whole(self.zero.local_weights()) | self._buffers(),
            "average": self.zero.whole(self._average) if self._average else {},
            "objective": {
                name: value.to("cpu", copy=True) for name, value in self._objective.state_dict().items()
            },
            **{key: self.zero.moments(key) for key in MOMENTS},
        }

    def restore(self, state: dict[str, Tensors], steps: int) -> None:
        """All but the weights, which the network must hold before DeepSpeed partitions it."""
        self._average = self.zero.local(state["average"]) if self._average else []
        self._objective.load_state_dict(state.get("objective", {}))
        self.zero.load_moments(state, steps)

    def _buffers(self) -> Tensors:
        return {name: buffer.to("cpu", copy=True) for name, buffer in self._network.named_buffers()}

    def _divergence(
        self, step: int, hands: Sequence[Hand], terms: list[Tensor], loss_is_finite: bool
    ) -> ActspanError:
        suspects = [
            hand for hand, own in zip(hands, terms, strict=True) if loss_is_finite or not own.isfinite().all()
        ]
        videos = sorted(
            video
            for part in self.ranks.gather([hand.videos for hand in suspects])
            for own in part
            for video in own
        )
        return ActspanError(
            f"The {'gradient' if loss_is_finite else 'loss'} is not finite at step {step + 1}, on videos "
            f"{listing(videos, 32)}. Check the scale of their features, or lower train.lr."
        )


def _optimiser(network: nn.Module, config: TrainConfig) -> torch.optim.Optimizer:
    """Adam's L2 penalty covers everything. AdamW decays only linear maps and convolutions."""
    if config.optimiser == "adam":
        return torch.optim.Adam(network.parameters(), config.lr, weight_decay=config.weight_decay, fused=True)
    groups: dict[bool, list[Tensor]] = {True: [], False: []}
    for name, parameter in network.named_parameters():
        groups[is_matrix(name, parameter)].append(parameter)
    return torch.optim.AdamW(
        [{"params": own, "weight_decay": config.weight_decay * decays} for decays, own in groups.items()],
        lr=config.lr,
        fused=True,
    )

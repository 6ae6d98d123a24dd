"""Everything that depends on how DeepSpeed partitions a model."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, distributed, nn

from actspan.distributed.graphs import Graphed

os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")

import deepspeed
from deepspeed import utils

# DeepSpeed's own calls to torch are nothing that a user can mend.
warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")

MOMENTS = ("exp_avg", "exp_avg_sq")
NO_CLIPPING = 1e30  # At 0, DeepSpeed would not measure the gradient.
BUCKET_ELEMENTS = 20_000_000


class ZeroEngine:
    """A DeepSpeed engine whose state goes in and out as whole tensors, whatever the stage and ranks.

    DeepSpeed sees a float32 model, so gradients are reduced in float32. Every rank makes each call.
    """

    def __init__(
        self,
        network: nn.Module,
        optimiser: torch.optim.Optimizer,
        stage: int,
        accumulation: int,
        clip_norm: float | None,
        graphed: bool,
    ) -> None:
        self.stage = stage
        self.parameters = dict(network.named_parameters())
        self._clip_norm, self._own_norm = clip_norm, torch.zeros(())
        bucket = min(BUCKET_ELEMENTS, 2 * sum(parameter.numel() for parameter in network.parameters()))
        config = {
            "train_micro_batch_size_per_gpu": 1,  # Unused: the plan makes the batches.
            "gradient_accumulation_steps": accumulation,
            # At stage 0 DeepSpeed clips tensor by tensor, which would be a third of a graphed step.
            "gradient_clipping": (clip_norm or NO_CLIPPING) if stage else 0.0,
            "zero_optimization": {
                "stage": stage,
                "reduce_bucket_size": bucket,
                "allgather_bucket_size": bucket,
            },
            "zero_allow_untested_optimizer": True,
            "timers": {"throughput": {"enabled": False}},
        }
        # Otherwise the first run spends a minute compiling an operator for inference.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        model = Graphed(network) if graphed else network
        self.engine: Any = deepspeed.initialize(model=model, optimizer=optimiser, config=config)[0]
        if stage == 0 and distributed.get_world_size() == 1:
            self.engine.enable_backward_allreduce = False  # It would copy every gradient twice.

    def set_lr(self, lr: float) -> None:
        for group in self.engine.optimizer.param_groups:
            group["lr"] = lr

    def descend(self, loss: Tensor) -> None:
        """One pass. The last of an accumulation moves the weights."""
        self.engine.backward(loss)
        if self.stage == 0 and self.engine.is_gradient_accumulation_boundary():
            weights = self.parameters.values()
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            self._own_norm = nn.utils.get_total_norm(gradients, foreach=True)
            if self._clip_norm:
                nn.utils.clip_grads_with_norm_(weights, self._clip_norm, self._own_norm, foreach=True)
        self.engine.step()

    def gradient_norm(self) -> float:
        """The last step's, before clipping. Stages 1 to 3 skip a step on overflow, without a word."""
        if self.stage == 0:
            return float(self._own_norm)
        return float(self.engine.get_global_grad_norm()) if self.engine.was_step_applied() else float("inf")

    def local_weights(self) -> list[Tensor]:
        """What this rank holds of each parameter: all of it, below stage 3."""
        if self.stage == 3:
            return [
                utils.safe_get_local_fp32_param(parameter).detach() for parameter in self.parameters.values()
            ]
        return [parameter.detach() for parameter in self.parameters.values()]

    def whole(self, local: Iterable[Tensor]) -> dict[str, Tensor]:
        """Joins tensors that are partitioned like `local_weights`."""
        joined = {}
        for (name, parameter), part in zip(self.parameters.items(), local, strict=True):
            joined[name] = (self._joined(parameter, part) if self.stage == 3 else part).to("cpu", copy=True)
        return joined

    def local(self, whole: dict[str, Tensor]) -> list[Tensor]:
        """The inverse of `whole`."""
        return [self._own_part(parameter, whole[name]) for name, parameter in self.parameters.items()]

    def moments(self, key: str) -> dict[str, Tensor]:
        if self.stage == 0:
            return self.whole(self.engine.optimizer.state[p][key] for p in self.parameters.values())
        if self.stage == 3:
            return self.whole(utils.safe_get_local_optimizer_state(p, key) for p in self.parameters.values())
        self._relink()
        return self.whole(utils.safe_get_full_optimizer_state(p, key) for p in self.parameters.values())

    @torch.no_grad()
    def load_moments(self, moments: dict[str, dict[str, Tensor]], steps: int) -> None:
        outer = self.engine.optimizer
        adam = outer.optimizer if self.stage else outer
        held = [parameter for group in adam.param_groups for parameter in group["params"]]
        for flat in outer.fp32_partitioned_groups_flat if self.stage == 3 else held:
            adam.state[flat] = {key: torch.zeros_like(flat) for key in MOMENTS}
            adam.state[flat]["step"] = torch.tensor(float(steps), device=flat.device)
        if self.stage in (1, 2):
            self._relink()
        for key in MOMENTS:
            for parameter, value in zip(self.parameters.values(), self.local(moments[key]), strict=True):
                if self.stage == 0:
                    adam.state[parameter][key].copy_(value)
                elif self.stage == 3:  # The setter for whole tensors fails unless the ranks divide them.
                    utils.safe_set_local_optimizer_state(parameter, value, key)
                else:
                    utils.safe_set_full_optimizer_state(parameter, value, key)

    def _relink(self) -> None:
        # Stages 1 and 2 link Adam's state for the first parameter group only.
        self.engine.optimizer._relink_hp_params_optimizer_state()

    def _joined(self, parameter: Any, part: Tensor) -> Tensor:
        parts = [torch.empty_like(part) for _ in range(distributed.get_world_size())]
        distributed.all_gather(parts, part.contiguous())
        return torch.cat(parts)[: parameter.ds_numel].view(parameter.ds_shape)

    def _own_part(self, parameter: Any, whole: Tensor) -> Tensor:
        if self.stage == 3:
            size = parameter.ds_tensor.numel()
            own = whole.flatten()[distributed.get_rank() * size :][:size]
            whole = nn.functional.pad(own, (0, size - len(own)))
        return whole.to(self.engine.device, copy=True)

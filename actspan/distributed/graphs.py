"""Replays a network's passes as CUDA graphs. Launching its kernels takes longer than running them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from actspan.models.method import with_each_tensor

MAX_GRAPHS = 64
MIN_FREE_SHARE = 0.5  # of the GPU's memory, for another graph to be recorded


class Graphed(nn.Module):
    """Records a graph for each shape of input. Each forward pass must be followed by its backward pass."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self._weights = list(network.parameters())
        self._recordings: dict[Any, _Recording | None] = {}
        # The graphs never run at once, so they share their working memory and their gradients.
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._gradients = self._weights[0].new_empty(sum(map(torch.numel, self._weights)))

    def forward(self, inputs: Any, dtype: torch.dtype) -> Any:
        tensors = _tensors_in(inputs)
        shapes = with_each_tensor(inputs, lambda tensor: (tensor.shape, tensor.dtype))
        if shapes not in self._recordings:
            self._recordings[shapes] = (
                self._record(inputs, dtype) if self._is_worth_recording(tensors) else None
            )
        if (recording := self._recordings[shapes]) is None:
            return self.network(inputs, dtype)
        for recorded, tensor in zip(recording.inputs, tensors, strict=True):
            recorded.copy_(tensor)
        return recording.outputs._make(_Replay.apply(recording, *self._weights))

    def _is_worth_recording(self, tensors: list[Tensor]) -> bool:
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        has_room = len(self._recordings) < MAX_GRAPHS and free_bytes > MIN_FREE_SHARE * total_bytes
        return has_room and all(map(torch.numel, tensors))  # An idle rank's are empty.

    def _record(self, inputs: Any, dtype: torch.dtype) -> "_Recording":
        inputs = with_each_tensor(inputs, torch.clone)
        # The same memory, without DeepSpeed's hooks.
        weights: dict[str, Tensor] = {
            name: nn.Parameter(weight.detach()) for name, weight in self.network.named_parameters()
        }

        def forward() -> Any:
            return torch.func.functional_call(self.network, weights, (inputs, dtype))

        def backward(outputs: Any, given: list[Tensor]) -> None:
            gradients = torch.autograd.grad(outputs, list(weights.values()), given)
            torch.cat([gradient.flatten() for gradient in gradients], out=self._gradients)

        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):  # Libraries choose their kernels on a first run.
            outputs = forward()
            backward(outputs, given := list(map(torch.zeros_like, outputs)))
        graphs = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # The loader's threads go on pinning memory meanwhile.
        with torch.cuda.graph(graphs[0], self._pool, self._stream, "thread_local"):
            outputs = forward()
        with torch.cuda.graph(graphs[1], self._pool, self._stream, "thread_local"):
            backward(outputs, given)
        outputs = with_each_tensor(outputs, Tensor.detach)
        return _Recording(*graphs, _tensors_in(inputs), outputs, given, self._gradients, self._weights)


@dataclass(frozen=True)
class _Recording:
    forward: torch.cuda.CUDAGraph
    backward: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any
    output_gradients: list[Tensor]
    gradients: Tensor  # of all the weights, end to end
    weights: list[nn.Parameter]


class _Replay(torch.autograd.Function):
    """To DeepSpeed, the network is then one operation, whose gradients arrive in the usual way."""

    @staticmethod
    def forward(context: Any, recording: _Recording, *weights: Tensor) -> tuple[Tensor, ...]:
        context.recording = recording
        recording.forward.replay()
        return tuple(map(torch.clone, recording.outputs))

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        recording = context.recording
        torch._foreach_copy_(recording.output_gradients, given)
        recording.backward.replay()
        parts = recording.gradients.clone().split(list(map(torch.numel, recording.weights)))
        return None, *map(Tensor.view_as, parts, recording.weights)


def _tensors_in(nested: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    with_each_tensor(nested, tensors.append)
    return tensors

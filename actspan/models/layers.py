"""Layers that methods share. Weights stay in float32; products run in the dtype of their input."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# A channel that hardly varies in training must not be amplified into noise later.
MIN_SPREAD_RATIO = 0.1
MIN_ONEDNN_PRODUCTS = 1 << 25


def is_matrix(name: str, parameter: Tensor) -> bool:
    """Whether it is the weight of a linear map or a convolution."""
    return name.endswith("weight") and parameter.ndim > 1


def rounded(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A copy for prediction, whose matrices are in `dtype` once and for all. It shares what it can."""
    parameters = {
        id(own): nn.Parameter(own.detach().to(dtype)) if is_matrix(name, own) else own
        for name, own in network.named_parameters()
    }
    return copy.deepcopy(network, parameters)


def linear(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`rows` is [..., inputs]. On AMD's CPUs oneDNN is faster in fp32, and only convolutions reach it."""
    if rows.dtype != torch.float32 or not rows.is_cpu or rows.numel() * len(weight) < MIN_ONEDNN_PRODUCTS:
        return functional.linear(rows, weight, bias)
    return convolution(rows.reshape(1, -1, rows.shape[-1]), weight[:, None], bias).reshape(
        *rows.shape[:-1], -1
    )


def convolution(sequences: Tensor, weight: Tensor, bias: Tensor | None, padding: int = 0) -> Tensor:
    """Over [count, length, inputs]. `weight` is [outputs, kernel, inputs], or [channels, kernel, 1]."""
    if sequences.is_cuda:
        return unfolded_convolution(sequences, weight, bias, padding)
    groups = sequences.shape[2] // weight.shape[2]
    image = functional.conv2d(as_image(sequences), as_image(weight), bias, 1, (0, padding), groups=groups)
    return image.permute(0, 2, 3, 1).squeeze(1)


def unfolded_convolution(sequences: Tensor, weight: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    """cuDNN would spend seconds on planning for each new length."""
    padded = functional.pad(sequences, (0, 0, padding, padding)) if padding else sequences
    windows = padded.unfold(1, weight.shape[1], 1).mT  # [count, length, kernel, inputs]
    if weight.shape[2] == sequences.shape[2]:
        return functional.linear(windows.flatten(2).contiguous(), weight.flatten(1), bias)
    sums = (windows * weight.squeeze(2).T).sum(2)
    return sums if bias is None else sums + bias


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.zeros_(self.bias)

    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight.to(rows.dtype), self.bias.to(rows.dtype))


class Norm(nn.LayerNorm):
    def forward(self, rows: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        # The CPU's bfloat16 kernel sums gain and bias gradients in bfloat16: 30% off over 4,000 rows.
        return super().forward(rows.float()).to(dtype)


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = Linear(width, 4 * width)
        self.contract = Linear(4 * width, width)

    def forward(self, rows: Tensor) -> Tensor:
        return self.contract(functional.gelu(self.expand(rows)))


class Standardiser(nn.Module):
    """Centres and scales each channel, before any rounding to bfloat16."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, rows: np.ndarray) -> None:
        variance = rows.var(0, dtype=np.float64)
        spread = np.sqrt(np.maximum(variance, MIN_SPREAD_RATIO**2 * variance.mean()))
        self.mean.copy_(torch.from_numpy(rows.mean(0, dtype=np.float64)))
        self.scale.copy_(torch.from_numpy(1 / np.where(spread > 0, spread, 1)))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) * self.scale


def standardiser(enabled: bool, width: int) -> nn.Module:
    return Standardiser(width) if enabled else nn.Identity()


def calibrate(module: nn.Module, arrays: list[np.ndarray]) -> None:
    """Fits a `standardiser`, if it is enabled, to some training rows."""
    if isinstance(module, Standardiser) and arrays:
        module.fit(np.concatenate(arrays))


def standardised(module: nn.Module, rows: np.ndarray) -> np.ndarray:
    """What a `standardiser` gives, on the host."""
    if not isinstance(module, Standardiser):
        return rows
    return (rows - module.mean.cpu().numpy()) * module.scale.cpu().numpy()


def uniform_weight(*shape: int, fan_in: int) -> nn.Parameter:
    """PyTorch's default for linear layers and convolutions."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def as_image(sequences: Tensor) -> Tensor:
    """[count, length, channels] as a channels-last image one pixel high, without a copy."""
    return sequences[:, None].permute(0, 3, 1, 2)

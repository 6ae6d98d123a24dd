"""What this machine computes on, and in which precision."""

import ctypes
import os
import platform

import torch

from actspan.distributed.config import Precision
from actspan.errors import ActspanError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def local_device(local_rank: int = 0) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if local_rank >= torch.cuda.device_count():
        raise ActspanError(
            f"This machine has {torch.cuda.device_count()} GPUs, too few for its ranks. Lower --nproc."
        )
    return torch.device("cuda", local_rank)


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` means bfloat16 only where the hardware has instructions for it."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bf16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def tune_process() -> None:
    """Process-wide settings for long computations on batches of changing size."""
    # Keeps a generated CPU kernel for each of the batch layout's sizes.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "8192")
    # On CUDA, "fp32" convolutions would otherwise round to 10 bits.
    torch.backends.cudnn.allow_tf32 = False
    if platform.libc_ver()[0] == "glibc":
        # glibc hands large blocks back to the kernel, and each step then faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)

"""Where float32 may be rounded. Transforms stay in float32 under autocast: their rounding would reach every mode."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def allow_tf32(is_allowed: bool) -> None:
    """Say whether a GPU may round float32 to TF32 in this process. By default torch lets convolutions do so."""
    torch.backends.cuda.matmul.allow_tf32 = is_allowed
    torch.backends.cudnn.allow_tf32 = is_allowed


def autocast_device(values: Tensor) -> str:
    """The type of device whose autocast applies to a tensor. A dry run's, which has only a shape, follows the CPU's."""
    return "cpu" if values.is_meta else values.device.type


def autocast_type(values: Tensor) -> torch.dtype | None:
    """The type that autocast would multiply this tensor in; None if it is off, or leaves the tensor alone."""
    device = autocast_device(values)
    is_cast = torch.is_autocast_enabled(device) and values.dtype != torch.float64
    return torch.get_autocast_dtype(device) if is_cast else None


def without_autocast(values: Tensor) -> AbstractContextManager[Any]:
    """A block in which autocast is off for this tensor's device."""
    return torch.autocast(autocast_device(values), enabled=False) if autocast_type(values) else nullcontext()

"""Constants that are copied to a device once, and kept there. A CUDA graph cannot hold a copy from the host."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from framework.bases.tracing import can_read_values


def constant_like(like: Tensor, values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """Numbers in nested lists or tuples, on the device of `like` and by default in its type. Never write to it."""
    dtype = dtype or like.dtype
    if not can_read_values():  # a tracer's tensors must not outlive the trace
        return torch.tensor(values, dtype=dtype).to(like.device)
    return _constant(_as_tuples(values), like.device, dtype)


def table_like(like: Tensor, build: Callable[..., Any], *arguments: Hashable) -> Tensor:
    """The array `build(*arguments)`, on the device and in the type of `like`. Never write to it."""
    if not can_read_values():
        return torch.from_numpy(build(*arguments)).to(like)
    return _table(build, arguments, like.device, like.dtype)


@functools.lru_cache(maxsize=4096)
@torch.inference_mode(False)  # or one that was first made for inference could never be trained with
def _constant(values: Any, device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(values, dtype=dtype).to(device)


@functools.lru_cache(maxsize=128)
@torch.inference_mode(False)
def _table(build: Callable[..., Any], arguments: tuple[Hashable], device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(build(*arguments)).to(device, dtype)


def _as_tuples(values: Any) -> Any:
    return tuple(map(_as_tuples, values)) if isinstance(values, list | tuple) else values

"""When a hand-written path may stand in for torch's operations, and how a kernel is handed tensors."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

NARROWEST_VECTOR = 4  # floats: a kernel's rows are a multiple of it
_is_allowed: ContextVar[bool] = ContextVar("is_allowed", default=True)


@contextmanager
def without_kernels() -> Iterator[None]:
    """Use torch's operations in place of the C kernels within the block."""
    token = _is_allowed.set(False)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def can_fuse() -> bool:
    """Whether a hand-written path may run: no tracer or function transform needs the single operations."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active()
    return not (is_traced or get_proxy_mode() or torch.autograd.forward_ad._current_level >= 0)


def suits_kernels(*operands: Tensor) -> bool:
    """Whether the C kernels are allowed, and can read all these tensors: plain, float32 and on the CPU."""
    return _is_allowed.get() and not torch.is_autocast_enabled("cpu") and all(map(_is_readable, operands))


def _is_readable(values: Tensor) -> bool:
    has_memory = type(values) in (Tensor, torch.nn.Parameter) and values.numel() > 0  # a subclass may have none
    return has_memory and values.is_cpu and values.dtype == torch.float32


def as_struct(*values: Tensor | int | None) -> ctypes.Array[ctypes.c_int64]:
    """Pack values as a C struct of pointers and 64-bit integers. The tensors must outlive the call."""
    return (ctypes.c_int64 * len(values))(*(v.data_ptr() if isinstance(v, Tensor) else int(v or 0) for v in values))


def differentiate_plainly(
    plain: Callable[..., Any], arguments: Sequence[Any], gradients: Sequence[Tensor]
) -> tuple[Any, ...]:
    """Differentiate the plain formula, so that the gradients are a graph that can be differentiated again."""
    # Fresh views, so that an argument that was computed from another counts as independent of it.
    arguments = [a.view_as(a) if isinstance(a, Tensor) and a.requires_grad else a for a in arguments]
    wanted = [a for a in arguments if isinstance(a, Tensor) and a.requires_grad]
    outputs = plain(*arguments)
    pairs = zip(outputs if isinstance(outputs, tuple) else [outputs], gradients, strict=True)
    outputs, gradients = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
    found = iter(torch.autograd.grad(outputs, wanted, gradients, create_graph=True))
    return tuple(next(found) if isinstance(a, Tensor) and a.requires_grad else None for a in arguments)

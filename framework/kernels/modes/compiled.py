"""The product by mode, run by modes.c. Each function returns NotImplemented where torch's operations must do."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from framework.kernels.calling import NARROWEST_VECTOR, as_arguments, as_struct, build, suits_kernels
from framework.kernels.modes.plain import fits, laid_out

_FEWEST_PRODUCTS = 2**19  # below it, the call costs what the kernel saves


def library_for(coefficients: Tensor, weight: Tensor) -> ctypes.CDLL | None:
    """The C kernels for these operands, or None if there are none or they would not pay."""
    *experts, modes, parts, batch, width = coefficients.shape
    pays = parts * batch * weight.numel() >= _FEWEST_PRODUCTS and modes >= torch.get_num_threads()
    is_suited = pays and not experts and width % NARROWEST_VECTOR == 0 and fits(coefficients, weight)
    return build("modes", WIDTH=width) if is_suited and suits_kernels(coefficients, weight) else None


def forward(coefficients: Tensor, weight: Tensor) -> Tensor:
    """`opmix::by_mode`."""
    if (library := library_for(coefficients, weight)) is None:
        return NotImplemented
    coefficients = laid_out(coefficients)
    out = torch.empty_like(coefficients)
    _run(library.forward, weight, [coefficients, out])
    return out


def backward(coefficients: Tensor, weight: Tensor, grad_out: Tensor, learns: bool) -> tuple[Tensor, Tensor]:
    """`opmix::by_mode_backward`."""
    is_alike = grad_out.shape == coefficients.shape and suits_kernels(grad_out)
    if not is_alike or (library := library_for(coefficients, weight)) is None:
        return NotImplemented
    coefficients = laid_out(coefficients)
    grad_coefficients, grad_weight = torch.empty_like(coefficients), weight.new_empty(weight.shape if learns else 0)
    _run(
        library.backward, weight, [coefficients, laid_out(grad_out), grad_coefficients], grad_weight if learns else None
    )
    return grad_coefficients, grad_weight


def _run(function: Any, weight: Tensor, coefficients: list[Tensor], *gradients: Tensor | None) -> None:
    """Call a C function on some sets of coefficients, the last of which it writes."""
    modes, parts, batch, width = coefficients[0].shape
    weight = weight.contiguous()
    blocks = weight.shape[1] // width
    threads = torch.get_num_threads()
    rows = (1 + blocks) * parts * batch + blocks * width
    scratch = weight.new_empty(threads, rows, width)
    job = as_struct(modes, parts, batch, threads, blocks, weight, scratch, rows)
    layouts = [as_struct(some, some.stride(0) // width, some.stride(1) // width) for some in coefficients]
    function(job, *layouts, *as_arguments(*gradients))

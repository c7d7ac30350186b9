"""A product with one real or complex matrix for each mode. As a batch of GEMMs, each is too small to be quick."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from framework.kernels.calling import NARROWEST_VECTOR, as_struct, build, can_fuse, differentiate_plainly, suits_kernels

_FEWEST_PRODUCTS = 2**19  # below it, the call costs what the kernel saves


def by_mode(coefficients: Tensor, weight: Tensor) -> Tensor:
    """Multiply coefficients (mode, part, batch, width) by each mode's matrix, in C where that can be done.

    `weight` is (mode, width, width), or (mode, 2 × width, width) with a real part on top of an imaginary one.
    """
    if can_fuse() and _is_suited(coefficients, weight) and (library := build("modes", WIDTH=weight.shape[-1])):
        return _ByMode.apply(coefficients, weight, library)
    return _plain(coefficients, weight)


def _plain(coefficients: Tensor, weight: Tensor, *_: object) -> Tensor:
    rows = coefficients
    if weight.shape[1] > weight.shape[2]:
        real, imaginary = coefficients.unbind(1)
        rows = torch.cat([coefficients, torch.stack([-imaginary, real], dim=1)], dim=-1)
    return torch.bmm(rows.flatten(1, 2), weight).view(coefficients.shape)


def _is_suited(coefficients: Tensor, weight: Tensor) -> bool:
    modes, parts, batch, width = coefficients.shape
    fits = weight.shape == (modes, width, width) or (parts == 2 and weight.shape == (modes, 2 * width, width))
    pays = parts * batch * weight.numel() >= _FEWEST_PRODUCTS and modes >= torch.get_num_threads()
    return fits and pays and width % NARROWEST_VECTOR == 0 and suits_kernels(coefficients, weight)


class _ByMode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, coefficients: Tensor, weight: Tensor, library: ctypes.CDLL) -> Tensor:
        ctx.save_for_backward(coefficients, weight)
        ctx.library = library
        return _run(library.forward, weight, [coefficients])

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        coefficients, weight = ctx.saved_tensors
        if torch.is_grad_enabled():
            return differentiate_plainly(_plain, (coefficients, weight, None), [grad_out])
        grad_weight = weight.new_empty(weight.shape) if ctx.needs_input_grad[1] else None
        return _run(ctx.library.backward, weight, [coefficients, grad_out], grad_weight), grad_weight, None


def _run(function: Any, weight: Tensor, given: list[Tensor], *gradients: Tensor | None) -> Tensor:
    """Call a C function on the coefficients that are `given`, and return those that it writes."""
    # A grid's basis keeps the parts outermost. The result does too, so that the next transform need not copy it.
    given = [some if some.transpose(0, 1).is_contiguous() else some.contiguous() for some in given]
    out = torch.empty_like(given[0])
    modes, parts, batch, width = out.shape
    weight = weight.contiguous()
    blocks = weight.shape[1] // width
    threads = torch.get_num_threads()
    rows = (1 + blocks) * parts * batch + blocks * width
    scratch = out.new_empty(threads, rows, width)
    job = as_struct(modes, parts, batch, threads, blocks, weight, scratch, rows)
    layouts = [as_struct(some, some.stride(0) // width, some.stride(1) // width) for some in (*given, out)]
    function(job, *layouts, *map(ctypes.c_int64, as_struct(*gradients)))
    return out

"""The product by mode in ordinary operations: the definition, its gradients, and the layout of its results.

Coefficients are (*experts, mode, part, batch, width). A weight is (*experts, mode, width, width), or has twice the
rows, with a real part on top of an imaginary one.
"""

import torch
from torch import Tensor


def plain_by_mode(coefficients: Tensor, weight: Tensor) -> Tensor:
    """Multiply the coefficients of each mode by that mode's matrix."""
    return torch.bmm(_rows(coefficients, weight), weight.flatten(0, -3)).view(coefficients.shape)


def _rows(coefficients: Tensor, weight: Tensor) -> Tensor:
    """Each mode's coefficients as a matrix. Beside complex ones stands their product with i."""
    if weight.shape[-2] > weight.shape[-1]:
        coefficients = torch.cat([coefficients, _times_i(coefficients)], dim=-1)
    return coefficients.flatten(-3, -2).flatten(0, -3)


def _times_i(coefficients: Tensor) -> Tensor:
    real, imaginary = coefficients.unbind(-3)
    return torch.stack([-imaginary, real], dim=-3)


def fits(coefficients: Tensor, weight: Tensor) -> bool:
    """Whether the weight has the type of these coefficients, and a square matrix for each of their modes."""
    *modes, parts, _, width = coefficients.shape
    is_square = weight.shape == (*modes, width, width) or (parts == 2 and weight.shape == (*modes, 2 * width, width))
    return is_square and weight.dtype == coefficients.dtype


def laid_out(coefficients: Tensor) -> Tensor:
    """The coefficients in one of the two orders that kernels read, with the modes or the parts outermost.

    A grid's basis keeps the parts outermost. A result is laid out alike, so that the next transform need not copy it.
    """
    return coefficients if coefficients.transpose(-4, -3).is_contiguous() else coefficients.contiguous()


def new_results(coefficients: Tensor, weight: Tensor, learns: bool = False) -> tuple[Tensor, Tensor]:
    """Room for coefficients like these, and for the weight's gradient, which is empty unless it `learns`."""
    if not fits(coefficients, weight):
        found = (f"{one.dtype} {tuple(one.shape)}" for one in (coefficients, weight))
        raise RuntimeError("Coefficients of {} met a weight of {}.".format(*found))
    return torch.empty_like(laid_out(coefficients)), weight.new_empty(weight.shape if learns else 0)


def forward(coefficients: Tensor, weight: Tensor) -> Tensor:
    """`opmix::by_mode`."""
    return new_results(coefficients, weight)[0].copy_(plain_by_mode(coefficients, weight))


def backward(coefficients: Tensor, weight: Tensor, grad_out: Tensor, learns: bool) -> tuple[Tensor, Tensor]:
    """`opmix::by_mode_backward`."""
    grad_coefficients, grad_weight = new_results(coefficients, weight, learns)
    incoming = grad_out.flatten(-3, -2).flatten(0, -3)
    grad_rows = torch.bmm(incoming, weight.flatten(0, -3).mT).view(*coefficients.shape[:-1], weight.shape[-2])
    if weight.shape[-2] > weight.shape[-1]:
        own, turned = grad_rows.chunk(2, dim=-1)
        grad_rows = own - _times_i(turned)
    if learns:
        torch.bmm(_rows(coefficients, weight).mT, incoming, out=grad_weight.flatten(0, -3))
    return grad_coefficients.copy_(grad_rows), grad_weight

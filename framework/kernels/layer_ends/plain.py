"""The layer's ends in ordinary operations: the definition, and the path for second derivatives and tracing."""

import functools
import operator
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from framework.kernels.tables import along_lines

EPSILON = 1e-6  # added to a factor's mean square
Maps = Sequence[Tensor]  # the weight and the bias of each factor in turn


def multiply(tensors: Iterable[Tensor]) -> Tensor:
    """The elementwise product of one or more tensors. math.prod would first multiply by one."""
    return functools.reduce(operator.mul, tensors)


def rounded_for(v: Tensor, maps: Maps) -> Maps:
    """The maps in the type of a 16-bit field, as under autocast. For any other field they stay as they are."""
    return [part.to(v.dtype) for part in maps] if v.dtype.itemsize == 2 else maps


def linear(v: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """v × weightᵀ + bias. Any leading axes of the weight are experts, and lead v too."""
    weight, bias = rounded_for(v, (weight, bias))
    if weight.ndim == 2:
        return functional.linear(v, weight, bias)
    return (v.flatten(weight.ndim - 2, -2) @ weight.mT + bias.unsqueeze(-2)).view(*v.shape[:-1], bias.shape[-1])


def product_of(v: Tensor, norm: bool, maps: Maps) -> Tensor:
    """Π (A_i v + b_i), with each factor's root mean square scaled to one if `norm`. With no maps, it is v."""
    factors = [linear(v, weight, bias) for weight, bias in zip(maps[::2], maps[1::2], strict=True)]
    product = multiply(factors or [v])
    return product * multiply(map(mean_square, factors)).rsqrt() if norm and factors else product


def mean_square(factor: Tensor) -> Tensor:
    """The mean square over the channels at each point, plus a small constant: (…, 1)."""
    return torch.linalg.vector_norm(factor, dim=-1, keepdim=True).square() / factor.shape[-1] + EPSILON


def plain_enter(v: Tensor, table: Tensor | None, norm: bool, *maps: Tensor) -> tuple[Tensor, Tensor]:
    """The layer's first end: v itself, and the product of its factors, analysed along lines by any `table`."""
    product = product_of(v, norm, maps)  # at full resolution: truncating first would lose the mode mixing
    return v.view_as(v), product if table is None else along_lines(table, product.to(table.dtype))


def plain_leave(v: Tensor, lines: Tensor, table: Tensor | None, weight: Tensor, bias: Tensor, residual: bool) -> Tensor:
    """The layer's last end: the GELU of v's linear map plus the `lines`, synthesised by any `table`."""
    synthesised = lines if table is None else along_lines(table, lines)
    out = functional.gelu(linear(v, weight, bias) + synthesised.to(v.dtype))
    return v + out if residual else out

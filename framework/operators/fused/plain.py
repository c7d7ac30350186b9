"""The layer's ends in ordinary operations: the definition, and the path for second derivatives and tracing."""

import functools
import operator
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from framework.bases.basis import along_lines
from framework.compiled.layer_ends import EPSILON


def product_of(v: Tensor, norm: bool, maps: Sequence[Tensor]) -> Tensor:
    """Π (A_i v + b_i), optionally with each factor's root mean square scaled to one. maps: A_1, b_1, A_2, …"""
    factors = [functional.linear(v, weight, bias) for weight, bias in zip(maps[::2], maps[1::2], strict=True)]
    product = functools.reduce(operator.mul, factors or [v])
    if not (norm and factors):
        return product
    return product * functools.reduce(operator.mul, map(mean_square, factors)).rsqrt()


def mean_square(factor: Tensor) -> Tensor:
    return torch.linalg.vector_norm(factor, dim=-1, keepdim=True).square() / factor.shape[-1] + EPSILON


def plain_entry(v: Tensor, table: Tensor, norm: bool, *maps: Tensor) -> tuple[Tensor, Tensor]:
    return v.view_as(v), along_lines(table, product_of(v, norm, maps))


def plain_exit(v: Tensor, lines: Tensor, table: Tensor, weight: Tensor, bias: Tensor, residual: bool) -> Tensor:
    out = functional.gelu(functional.linear(v, weight, bias) + along_lines(table, lines))
    return v + out if residual else out

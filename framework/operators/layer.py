"""The higher-order spectral layer: FNO, HO-FNO, SFNO or HO-SFNO, according to its order and the basis it is given."""

import functools
import operator
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.operators.kernels import DenseKernel, SmoothKernel

KERNELS = ("dense", "smooth", "both")


class _OffsetFactor(nn.Linear):
    """Starts near one, so that a product starts near its first factor."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.ones_(self.bias)


class Factors(nn.Module):
    """Π A_i v, optionally with each factor scaled to a root mean square of one at each point."""

    def __init__(self, width: int, order: int, norm: bool) -> None:
        super().__init__()
        self.maps = nn.ModuleList([nn.Linear(width, width), *(_OffsetFactor(width, width) for _ in range(order - 1))])
        self.norm = norm

    def forward(self, v: Tensor) -> Tensor:
        factors = [linear(v) for linear in self.maps]
        product = functools.reduce(operator.mul, factors)
        if not self.norm:
            return product
        squares = (torch.linalg.vector_norm(factor, dim=-1, keepdim=True).square() for factor in factors)
        return product * functools.reduce(operator.mul, (square / v.shape[-1] + 1e-6 for square in squares)).rsqrt()


class SpectralLayer(nn.Module):
    def __init__(
        self, width: int, kinds: Sequence[Kind], *, order: int = 1, norm: bool = False, kernel: str = "dense"
    ) -> None:
        super().__init__()
        self.skip = nn.Linear(width, width)
        self.factors = Factors(width, order, norm) if order > 1 else nn.Identity()
        self.dense = None if kernel == "smooth" else nn.ModuleDict({k.name: DenseKernel(k, width) for k in kinds})
        self.smooth = None if kernel == "dense" else SmoothKernel(width)

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """v: (*space, batch, width)."""
        product = self.factors(v)  # at full resolution: truncating first would lose the mode mixing
        return functional.gelu(self.skip(v) + basis.synthesise(self._kernel(basis.analyse(product), basis, decay)))

    def _kernel(self, coefficients: Tensor, basis: Transform, decay: Tensor | None) -> Tensor:
        terms = []
        if self.dense is not None:
            terms.append(self.dense[basis.kind.name](coefficients, basis))
        if self.smooth is not None:
            terms.append(self.smooth(coefficients, basis, decay))
        return functools.reduce(operator.add, terms)

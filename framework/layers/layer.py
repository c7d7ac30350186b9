"""The higher-order spectral layer: FNO, HO-FNO, SFNO or HO-SFNO, according to its order and the basis it is given."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.bases.precision import autocast_type, without_autocast
from framework.kernels.calling import can_fuse
from framework.layers.fused.ends import FusedEnter, FusedLeave
from framework.layers.fused.plain import plain_enter, plain_leave
from framework.layers.kernels import DenseKernel, SmoothKernel

KERNELS = ("dense", "smooth", "both")


class _OffsetFactor(nn.Linear):
    """Starts near one, so that a product starts near its first factor."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.ones_(self.bias)


class Factors(nn.Module):
    """The maps A_i of the product Π A_i v."""

    def __init__(self, width: int, order: int) -> None:
        super().__init__()
        self.maps = nn.ModuleList([nn.Linear(width, width), *(_OffsetFactor(width, width) for _ in range(order - 1))])

    def weights(self) -> list[Tensor]:
        """The weight and the bias of each map in turn."""
        return [getattr(linear, name) for linear in self.maps for name in ("weight", "bias")]


class SpectralLayer(nn.Module):
    """gelu(W v + K Π A_i v): a pointwise map, plus a kernel on the spectrum of a product of `order` factors.

    With order 1 the product is v itself. `kernel` is one of `KERNELS`; a dense one has weights for each of `kinds`.
    """

    def __init__(
        self, width: int, kinds: Sequence[Kind], *, order: int = 1, norm: bool = False, kernel: str = "dense"
    ) -> None:
        super().__init__()
        self.skip = nn.Linear(width, width)
        self.factors = Factors(width, order) if order > 1 else None
        self.norm = norm
        self.dense = None if kernel == "smooth" else nn.ModuleDict({k.name: DenseKernel(k, width) for k in kinds})
        self.smooth = None if kernel == "dense" else SmoothKernel(width)

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None, residual: bool = False) -> Tensor:
        """Apply the layer to v (*space, batch, width). With `residual`, v is added to the result."""
        maps = self.factors.weights() if self.factors else []
        skip: Tensor = self.skip.weight
        bias: Tensor = self.skip.bias
        if narrow := autocast_type(v):  # the fields and the pointwise maps take it, and the transforms do not
            v, skip, bias, *maps = (tensor.to(narrow) for tensor in (v, skip, bias, *maps))
        lines = basis.lines
        analysis, synthesis = (None, None) if lines is None else lines
        is_fused = lines is not None and can_fuse()
        enter, leave = (FusedEnter.apply, FusedLeave.apply) if is_fused else (plain_enter, plain_leave)
        with without_autocast(v):
            v, analysed = enter(v.contiguous(), analysis, self.norm, *maps)
            coefficients = basis.finish_analysis(analysed.to(basis.eigenvalues.dtype) if narrow else analysed)
        mixed = self.kernel(coefficients, basis, decay).to(coefficients.dtype)
        with without_autocast(v):
            return leave(v, basis.begin_synthesis(mixed), synthesis, skip, bias, residual)

    def after_lift(self, lift: nn.Linear, x: Tensor, basis: Transform) -> Tensor:
        """The same as `self(lift(x), basis)`, and quicker if x has few channels.

        A linear map of a linear map is one map, so the lifted field is never formed. It needs a basis with `lines`.
        """
        assert basis.lines is not None
        analysis, synthesis = basis.lines
        skip = _composed(self.skip, lift)
        if self.factors:
            maps = [part for linear in self.factors.maps for part in _composed(linear, lift)]
            x, analysed = FusedEnter.apply(x, analysis, self.norm, *maps)
            coefficients = basis.finish_analysis(analysed)
        else:
            with_ones = functional.pad(x, (0, 1), value=1.0)  # for the bias
            coefficients = functional.linear(basis.analyse(with_ones), torch.column_stack([lift.weight, lift.bias]))
        lines = basis.begin_synthesis(self.kernel(coefficients, basis, None))
        return FusedLeave.apply(x, lines, synthesis, *skip, False)

    def kernel(self, coefficients: Tensor, basis: Transform, decay: Tensor | None) -> Tensor:
        """K, on coefficients (mode, part, batch, width)."""
        terms = [] if self.dense is None else [self.dense[basis.kind.name](coefficients, basis)]
        if self.smooth is not None:
            terms.append(self.smooth(coefficients, basis, decay))
        return sum(terms[1:], terms[0])


def _composed(outer: Any, inner: nn.Linear) -> tuple[Tensor, Tensor]:
    """The weight and the bias of one linear map after another."""
    return outer.weight @ inner.weight, functional.linear(inner.bias, outer.weight, outer.bias)

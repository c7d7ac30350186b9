"""The higher-order spectral layer: FNO, HO-FNO, SFNO or HO-SFNO, according to its order and the basis it is given."""

import functools
import operator
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.compiled.calling import can_fuse
from framework.operators.fused.ends import Entry, Exit
from framework.operators.fused.plain import product_of
from framework.operators.kernels import DenseKernel, SmoothKernel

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
        return [getattr(linear, name) for linear in self.maps for name in ("weight", "bias")]


class SpectralLayer(nn.Module):
    def __init__(
        self, width: int, kinds: Sequence[Kind], *, order: int = 1, norm: bool = False, kernel: str = "dense"
    ) -> None:
        super().__init__()
        self.skip = nn.Linear(width, width)
        self.factors, self.norm = Factors(width, order) if order > 1 else None, norm
        self.dense = None if kernel == "smooth" else nn.ModuleDict({k.name: DenseKernel(k, width) for k in kinds})
        self.smooth = None if kernel == "dense" else SmoothKernel(width)

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None, residual: bool = False) -> Tensor:
        """v: (*space, batch, width). With `residual`, v is added to the result."""
        maps, lines = self.factors.weights() if self.factors else [], basis.lines
        if lines is not None and can_fuse(v):
            v, analysed = Entry.apply(v.contiguous(), lines.analysis, self.norm, *maps)
            mixed = basis.begin_synthesis(self._kernel(basis.finish_analysis(analysed), basis, decay))
            return Exit.apply(v, mixed, lines.synthesis, self.skip.weight, self.skip.bias, residual)
        product = product_of(v, self.norm, maps)  # at full resolution: truncating first would lose the mode mixing
        out = functional.gelu(self.skip(v) + basis.synthesise(self._kernel(basis.analyse(product), basis, decay)))
        return v + out if residual else out

    def _kernel(self, coefficients: Tensor, basis: Transform, decay: Tensor | None) -> Tensor:
        terms = []
        if self.dense is not None:
            terms.append(self.dense[basis.kind.name](coefficients, basis))
        if self.smooth is not None:
            terms.append(self.smooth(coefficients, basis, decay))
        return functools.reduce(operator.add, terms)

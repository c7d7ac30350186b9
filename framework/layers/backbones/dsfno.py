"""The dynamic Schwartz-Fourier neural operator (Gao and others, 2025), whose kernels depend on their input."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.layers.backbone import Backbone, perceptron
from framework.layers.spectral import DenseKernel


class Dsfno(Backbone):
    """An FNO in which a hypernetwork reads the truncated spectrum, and scales each mode's kernel channel by channel."""

    def __init__(self, width: int, kinds: Sequence[Kind], layers: int = 4) -> None:
        super().__init__()
        self.require_positive(layers=layers)
        self.layers = nn.ModuleList(_Layer(width, kinds) for _ in range(layers))

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Apply the layers in turn to v (*space, batch, width)."""
        for layer in self.layers:
            v = layer(v, basis)
        return v


class _Layer(nn.Module):
    def __init__(self, width: int, kinds: Sequence[Kind]) -> None:
        super().__init__()
        self.skip = nn.Linear(width, width)
        self.dense = nn.ModuleDict({kind.name: DenseKernel(kind, width) for kind in kinds})
        self.hypernetwork = perceptron(2 * width + 1, width, width)

    def forward(self, v: Tensor, basis: Transform) -> Tensor:
        return functional.gelu(self.skip(v) + basis.synthesise(self.convolved(basis.analyse(v), basis)))

    def convolved(self, coefficients: Tensor, basis: Transform) -> Tensor:
        """The kernel on coefficients (mode, part, batch, width). It reads powers, and so commutes with shifts."""
        power = coefficients.square().sum(1)
        everywhere = basis.total(power.sum(0)).expand_as(power)
        eigenvalues = basis.eigenvalues.view(-1, 1, 1).expand(-1, power.shape[1], 1)
        gains = self.hypernetwork(torch.cat([100 * power, everywhere, eigenvalues], dim=-1).log1p())
        # The Gaussian makes the dynamic part fall off faster than any power, as a Schwartz function does.
        gains = 1 + gains * (-eigenvalues / 1024).exp()
        return self.dense[basis.kind.name](coefficients * gains[:, None].to(coefficients), basis)

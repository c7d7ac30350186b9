"""The paper's experts as they are usually written: channels first, torch.fft, and a complex einsum."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.layers.backbone import Backbone


class PlainLayer(nn.Module):
    """A spectral layer with normalised factors, written with torch.fft and no fused path."""

    def __init__(self, width: int, modes: int, order: int) -> None:
        super().__init__()
        self.skip = nn.Conv2d(width, width, 1)
        self.factors = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(order if order > 1 else 0))
        shape = (width, width, 2 * (modes // 2) + 1, modes // 2 + 1)
        self.weight = nn.Parameter(torch.randn(shape, dtype=torch.cfloat) * 0.5 / width**0.5)

    def forward(self, v: Tensor) -> Tensor:
        """Apply the layer to v (batch, width, x, y)."""
        factors = [factor(v) for factor in self.factors]
        factors = [factor * (factor.square().mean(1, keepdim=True) + 1e-6).rsqrt() for factor in factors]
        product = math.prod(factors[1:], start=factors[0]) if factors else v
        spectrum = torch.fft.rfft2(product)
        half = self.weight.shape[-1] - 1
        rows = torch.arange(-half, half + 1, device=v.device)
        mixed = torch.zeros_like(spectrum)
        mixed[:, :, rows, : half + 1] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, rows, : half + 1], self.weight)
        return functional.gelu(self.skip(v) + torch.fft.irfft2(mixed, v.shape[-2:]))


class Plain(Backbone):
    """The same network as Spectral with norm=True, for a periodic plane with more points on each side than `modes`."""

    def __init__(self, width: int, kinds: Sequence[Kind], modes: int, layers: int, order: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(PlainLayer(width, modes, order) for _ in range(layers)))

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Apply the layers to v (x, y, batch, width), which they take with its channels before space."""
        return self.layers(v.permute(2, 3, 0, 1).contiguous()).permute(2, 3, 0, 1)

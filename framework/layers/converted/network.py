"""The network of neuraloperator's FNO, with fields laid out (*space, batch, channel)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_tools.errors import OpmixError
from framework.bases.basis import Transform
from framework.layers.converted.basis import converted_basis
from framework.layers.layer import SpectralLayer

Activation = Callable[[Tensor], Tensor]


class Pointwise(nn.Module):
    """Linear maps with an activation between each two, and dropout after each."""

    def __init__(self, maps: Sequence[nn.Linear], activation: Activation, dropout: float) -> None:
        super().__init__()
        self.maps = nn.ModuleList(maps)
        self.activation = activation
        self.dropout = dropout

    def forward(self, v: Tensor) -> Tensor:
        """Apply the maps to the last axis."""
        for number, linear in enumerate(self.maps, 1):
            v = self.activation(linear(v)) if number < len(self.maps) else linear(v)
            v = functional.dropout(v, self.dropout, self.training) if self.dropout else v
        return v


class Gate(nn.Module):
    """A factor on each channel."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)

    def forward(self, v: Tensor) -> Tensor:
        """Scale the last axis."""
        return v * self.weight


@dataclass(eq=False)
class BlockParts:
    """What a block has beside its spectral layer. None leaves a part out."""

    activation: Activation | None
    bounds_input: bool  # by tanh, before the transform
    norms: Sequence[nn.Module]  # none, or two, which take (batch, channel, *space)
    mlp: Pointwise | None
    mlp_skip: nn.Module | None


class Block(nn.Module):
    """A spectral layer, and then a pointwise network with a skip round both."""

    def __init__(self, layer: SpectralLayer, parts: BlockParts) -> None:
        super().__init__()
        self.layer = layer
        self.activation = parts.activation
        self.bounds_input = parts.bounds_input
        self.norms = nn.ModuleList(parts.norms)
        self.mlp = parts.mlp
        self.mlp_skip = parts.mlp_skip

    def forward(self, v: Tensor, basis: Transform) -> Tensor:
        """Apply the block. With the usual options, the layer's fused kernels do most of the work."""
        is_usual = self.activation is functional.gelu and not (self.norms or self.bounds_input)
        out = self.layer(v, basis) if is_usual else self._plain_layer(v, basis)
        if self.mlp:
            out = self.mlp(out) + self.mlp_skip(v) if self.mlp_skip else self.mlp(out)
        return self._activated(self._normed(out, 1))

    def _plain_layer(self, v: Tensor, basis: Transform) -> Tensor:
        coefficients = basis.analyse(v.tanh() if self.bounds_input else v)
        convolved = basis.synthesise(self.layer.kernel(coefficients, basis, None))
        if not self.norms:
            return self._activated(convolved + self.layer.skip(v))
        skip = self.layer.skip
        return self._activated(self._normed(convolved + skip.bias, 0) + functional.linear(v, skip.weight))

    def _activated(self, v: Tensor) -> Tensor:
        return self.activation(v) if self.activation else v

    def _normed(self, v: Tensor, which: int) -> Tensor:
        if not self.norms:
            return v
        # torch's instance norm has a wrong gradient if that comes with permuted strides. Reshaping copies it.
        by_channel = v.flatten(0, -3).permute(1, 2, 0).contiguous()
        normed = self.norms[which](by_channel.unflatten(2, v.shape[:-2]))
        return normed.flatten().view_as(by_channel).permute(2, 0, 1).reshape(v.shape)


class ConvertedFno(nn.Module):
    """Takes (batch, channel, *space) at any resolution, as the FNO that it was made from does.

    Attributes:
        modes: Along each axis, those that are used and those that have weights.
        extents: The ends of each coordinate that is appended to the input, if any are.
        padding: The share of each axis that is added at both ends, as zeros.
        shifts_odd: As for `ConvertedBasis`.
    """

    modes: tuple[tuple[int, ...], tuple[int, ...]]
    extents: Sequence[Sequence[float]] = ()
    padding: Sequence[float] = ()
    shifts_odd = False

    def __init__(self, lift: Pointwise, blocks: Sequence[Block], projection: Pointwise) -> None:
        super().__init__()
        self.lift = lift
        self.blocks = nn.ModuleList(blocks)
        self.projection = projection

    def forward(self, x: Tensor) -> Tensor:
        """From (batch, in_channels, *space) to (batch, out_channels, *space)."""
        channels = self.lift.get_parameter("maps.0.weight").shape[1] - len(self.extents)
        if x.ndim != 2 + len(self.modes[0]) or x.shape[1] != channels:
            expected = f"(batch, {channels}, *space) with {len(self.modes[0])} space axes"
            raise OpmixError(f"The input has shape {tuple(x.shape)}, but this operator takes {expected}.")
        shape = x.shape[2:]
        v = x.movedim((0, 1), (-2, -1))
        lines = [
            torch.linspace(start, stop, size + 1)[:-1].to(x)
            for (start, stop), size in zip(self.extents, shape, strict=False)
        ]
        grids = torch.meshgrid(lines, indexing="ij") if lines else ()
        coordinates = [grid[..., None, None].expand(*v.shape[:-1], 1) for grid in grids]
        v = self.lift(torch.cat([v, *coordinates], dim=-1))
        margins = [round(share * size) for share, size in zip(self.padding, shape, strict=False)]
        if any(margins):
            v = functional.pad(v, [0, 0, 0, 0, *(margin for margin in reversed(margins) for _ in range(2))])
        basis = converted_basis(tuple(v.shape[:-2]), *self.modes, self.shifts_odd, x.device, x.dtype)
        for block in self.blocks:
            v = block(v, basis)
        inner = tuple(slice(margin, margin + size) for margin, size in zip(margins, shape, strict=False))
        return self.projection(v[inner]).movedim((-2, -1), (0, 1)).contiguous()

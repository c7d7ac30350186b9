"""U-Nets on a grid of one to three dimensions and any size. They wrap round periodic axes."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from data_tools.geometry.waves import positions_of, wave_table
from framework.bases.basis import Kind, Transform, as_table
from framework.layers.backbone import Backbone, Convolution

_FEWEST_POINTS = 2


class _OnWholeGrid(Backbone):
    """Runs a network on the whole grid. `build` makes one for a number of axes, which grids of that many share."""

    def __init__(self, kinds: Sequence[Kind], build: Callable[[int], nn.Module], **sizes: int) -> None:
        super().__init__()
        self.require_positive(**sizes)
        self.require_space(kinds, grid=True)
        dimensions = sorted({len(kind.wraps or ()) for kind in kinds})
        self.networks = nn.ModuleDict({f"{count}d": build(count) for count in dimensions})

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Gather v (*space, batch, width) on the whole grid, apply the network, and keep this rank's slab."""
        wraps = basis.kind.wraps or ()
        image = basis.whole(v).movedim((-2, -1), (0, 1))
        return basis.own(self.networks[f"{len(wraps)}d"](image, wraps).movedim((0, 1), (-2, -1)))


class UNet(_OnWholeGrid):
    """A convolutional U-Net, each of whose `levels` halves the grid and doubles the width."""

    def __init__(self, width: int, kinds: Sequence[Kind], levels: int = 3) -> None:
        super().__init__(kinds, lambda dimensions: _Level(dimensions, width, levels), levels=levels)


class _Level(nn.Module):
    """One resolution of the U, which holds the `below` coarser ones."""

    def __init__(self, dimensions: int, width: int, below: int) -> None:
        super().__init__()
        self.before = _ResidualBlock(dimensions, width)
        self.down = Convolution(dimensions, width, 2 * width, stride=2) if below else None
        if below:
            self.inner = _Level(dimensions, 2 * width, below - 1)
            self.join = Convolution(dimensions, 3 * width, width)
            self.after = _ResidualBlock(dimensions, width)

    def forward(self, image: Tensor, wraps: Sequence[bool]) -> Tensor:
        image = self.before(image, wraps)
        if self.down is None:
            return image
        coarse = functional.interpolate(self.inner(self.down(image, wraps), wraps), image.shape[2:])
        return self.after(image + self.join(torch.cat([image, coarse], dim=1), wraps), wraps)


class _ResidualBlock(nn.Module):
    def __init__(self, dimensions: int, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(1, width)
        self.first = Convolution(dimensions, width, width)
        self.second = Convolution(dimensions, width, width)

    def forward(self, image: Tensor, wraps: Sequence[bool]) -> Tensor:
        return image + self.second(functional.gelu(self.first(functional.gelu(self.norm(image)), wraps)), wraps)


class Cno(_OnWholeGrid):
    """The convolutional neural operator (Raonić and others, 2023): a U-Net whose activations do not alias.

    Each of its `levels` halves the grid and doubles the width. The coarsest has `layers` residual blocks.
    """

    def __init__(self, width: int, kinds: Sequence[Kind], levels: int = 3, layers: int = 4) -> None:
        super().__init__(kinds, lambda axes: _Resolution(axes, width, levels, layers), levels=levels, layers=layers)


def resampled(image: Tensor, shape: Sequence[int], wraps: Sequence[bool]) -> Tensor:
    """An image (batch, channel, *space) on another grid, with exactly the waves that both grids hold."""
    for axis, (size, periodic) in enumerate(zip(shape, wraps, strict=True), 2):
        if size != image.shape[axis]:
            table = as_table(_interpolation(int(image.shape[axis]), int(size), periodic), image)
            image = (image.movedim(axis, -1) @ table).movedim(-1, axis)
    return image


@functools.lru_cache(maxsize=256)
def _interpolation(old: int, new: int, periodic: bool) -> np.ndarray:
    """The matrix (old point, new point) that resamples an axis. A bounded one has cosines at its cells' centres."""
    numbers = np.arange((min(old, new) + 1) // 2 if periodic else min(old, new))
    boundary, unit = ("periodic", 2 * np.pi) if periodic else ("zero_flux", np.pi)
    before, after = (wave_table(positions_of(size, periodic), numbers, boundary, unit) for size in (old, new))
    return (before.conj() * np.where(numbers, 2, 1) @ after.T).real / old


def activated(image: Tensor, shape: Sequence[int], wraps: Sequence[bool]) -> Tensor:
    """A leaky ReLU on a grid twice as fine, whose new short waves are then dropped and do not alias."""
    fine = resampled(image, [2 * size for size in image.shape[2:]], wraps)
    return resampled(functional.leaky_relu(fine), shape, wraps)


class _Resolution(nn.Module):
    """One resolution of the U, which holds the `below` coarser ones."""

    def __init__(self, dimensions: int, width: int, below: int, layers: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_AliasFreeBlock(dimensions, width) for _ in range(1 if below else layers))
        self.down = Convolution(dimensions, width, 2 * width) if below else None
        if below:
            self.inner = _Resolution(dimensions, 2 * width, below - 1, layers)
            self.up = Convolution(dimensions, 2 * width, width)
            self.join = Convolution(dimensions, 2 * width, width)

    def forward(self, image: Tensor, wraps: Sequence[bool]) -> Tensor:
        skip = image
        for block in self.blocks:
            skip = block(skip, wraps)
        if self.down is None:
            return skip
        shape = image.shape[2:]
        halved = [max(size // 2, _FEWEST_POINTS) for size in shape]
        coarse = self.inner(activated(self.down(image, wraps), halved, wraps), wraps)
        joined = torch.cat([skip, activated(self.up(coarse, wraps), shape, wraps)], dim=1)
        return activated(self.join(joined, wraps), shape, wraps)


class _AliasFreeBlock(_ResidualBlock):
    def forward(self, image: Tensor, wraps: Sequence[bool]) -> Tensor:
        return image + self.second(activated(self.norm(self.first(image, wraps)), image.shape[2:], wraps), wraps)

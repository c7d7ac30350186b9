"""A U-Net on a grid of one to three dimensions and any size. It wraps round periodic axes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.layers.backbone import Backbone
from framework.layers.convolution import Convolution


class UNet(Backbone):
    """A convolutional U-Net, each of whose `levels` halves the grid and doubles the width.

    Grids with the same number of axes share weights.
    """

    def __init__(self, width: int, kinds: Sequence[Kind], levels: int = 3) -> None:
        super().__init__()
        self.require_positive(levels=levels)
        self.require_space(kinds, grid=True)
        dimensions = sorted({len(kind.wraps or ()) for kind in kinds})
        self.networks = nn.ModuleDict({f"{count}d": _Level(count, width, levels) for count in dimensions})

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Gather v (*space, batch, width) on the whole grid, apply the network, and keep this rank's slab."""
        wraps = basis.kind.wraps or ()
        image = basis.whole(v).movedim((-2, -1), (0, 1))
        return basis.own(self.networks[f"{len(wraps)}d"](image, wraps).movedim((0, 1), (-2, -1)))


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

"""What the body of an expert must be, and the small networks that many are built from."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from data_tools.errors import OpmixError
from framework.bases.basis import Kind, Transform

_MOST_REPEATS = {"layers": 256, "levels": 16, "order": 16}
_CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}


class Backbone(nn.Module):
    """The body of an expert: a network from a field of `width` channels to another, on any of its bases.

    A subclass is built as `Backbone(width=…, kinds=…, **settings)`, with the `Kind` of each basis that it will meet. It
    is built on the meta device, so it can have no buffers, and every submodule with parameters of its own needs a
    `reset_parameters` that sets them all.

    Attributes:
        uses_decay: Whether `forward` is to be given `decay`.
    """

    uses_decay = False

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Apply the network. A subclass supplies this.

        Args:
            v: The field, of shape (*space, batch, width). Under `placement.space` it is one slab of the points.
            basis: The field's geometry. Points may be mixed only through its methods.
            decay: With `uses_decay`, positive factors of shape (batch, width) on the rates at which a smooth kernel
                damps the modes. Physical parameters act through them.

        Returns:
            A field of the same shape.
        """
        raise NotImplementedError

    def require_positive(self, **sizes: int) -> None:
        """Check the sizes among a backbone's settings.

        Args:
            **sizes: Each size, under the name of its setting.

        Raises:
            OpmixError: One is below 1, or above its limit: 256 for `layers`, 16 for `levels` and `order`, and 65,536
                for any other.
        """
        for name, size in sizes.items():
            most = _MOST_REPEATS.get(name, 65536)
            if not 1 <= size <= most:
                raise OpmixError(f"{type(self).__name__} cannot have {name}={size}. Use from 1 to {most:,}.")

    def require_space(self, kinds: Sequence[Kind], grid: bool = False) -> None:
        """Check that all the families have fields in space, and not plain vectors.

        Args:
            kinds: The kinds that the backbone was built with.
            grid: Also refuse a mesh, whose points lie on no grid.

        Raises:
            OpmixError: A kind does not suit the backbone.
        """
        name = type(self).__name__
        for kind in kinds:
            if not kind.coordinates:
                raise OpmixError(f"{name} needs fields in space. For plain vectors, use backbone=mlp.")
            if grid and kind.wraps is None:
                remedy = "Leave that family out, or use another backbone."
                raise OpmixError(f"{name} needs a grid, and a family has the basis {kind.name}. {remedy}")


def perceptron(*widths: int) -> nn.Sequential:
    """A network of linear maps through these widths, with a GELU between each two."""
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.GELU())]
    return nn.Sequential(*layers[:-1])


class Convolution(nn.Module):
    """A convolution of size 3 that pads by wrapping a periodic axis, and by repeating the edge of another."""

    def __init__(self, dimensions: int, inputs: int, outputs: int, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.kernel = _CONVOLUTIONS[dimensions](inputs, outputs, 3, stride, groups=groups)

    def forward(self, image: Tensor, wraps: Sequence[bool]) -> Tensor:
        """Convolve an image (batch, channel, *space), each of whose axes `wraps` or not."""
        for axis, periodic in enumerate(wraps, 2):
            first = image.narrow(axis, 0, 1)
            last = image.narrow(axis, -1, 1)
            image = torch.cat([last, image, first] if periodic else [first, image, last], dim=axis)
        return self.kernel(image)

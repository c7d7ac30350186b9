"""What the body of an expert must be."""

import itertools
from collections.abc import Sequence

from torch import Tensor, nn

from data_tools.errors import OpmixError
from framework.bases.basis import Kind, Transform

_MOST_REPEATS = {"layers": 256, "levels": 16, "order": 16}


class Backbone(nn.Module):
    """Built as `Backbone(width=…, kinds=…, **settings)`, with the kinds of basis that it will meet.

    Every submodule with parameters of its own needs a `reset_parameters` that sets them all.
    """

    uses_decay = False

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """v: (*space, batch, width), in and out. With `uses_decay`, decay is (batch, width): see SmoothKernel."""
        raise NotImplementedError

    def require_positive(self, **sizes: int) -> None:
        for name, size in sizes.items():
            if not 1 <= size <= (most := _MOST_REPEATS.get(name, 65536)):
                raise OpmixError(f"{type(self).__name__} cannot have {name}={size}. Use from 1 to {most:,}.")

    def require_space(self, kinds: Sequence[Kind], grid: bool = False) -> None:
        for kind in kinds:
            if not kind.coordinates:
                raise OpmixError(f"{type(self).__name__} needs fields in space. For plain vectors, use backbone=mlp.")
            if grid and kind.wraps is None:
                raise OpmixError(
                    f"{type(self).__name__} needs a grid, and a family has the basis {kind.name}. "
                    "Leave that family out, or use another backbone."
                )


def perceptron(*widths: int) -> nn.Sequential:
    """Linear maps, with a GELU between each two."""
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.GELU())]
    return nn.Sequential(*layers[:-1])

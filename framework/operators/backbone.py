"""What the body of an expert must be."""

from torch import Tensor, nn

from framework.bases.basis import Transform


class Backbone(nn.Module):
    """Built as `Backbone(width=…, kinds=…, **settings)`, with the kinds of basis that it will meet.

    Every submodule with parameters of its own needs a `reset_parameters` that sets them all.
    """

    uses_decay = False

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """v: (*space, batch, width), in and out. With `uses_decay`, decay is (batch, width): see SmoothKernel."""
        raise NotImplementedError

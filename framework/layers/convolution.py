"""A convolution that knows a grid's boundaries."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}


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

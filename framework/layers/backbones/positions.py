"""Features of where each point lies, for backbones that have no basis to tell them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from framework.bases.basis import Kind, Transform


class Phases(nn.Module):
    """Learned frequencies times the coordinates: (point, count). Each kind of basis has its own."""

    def __init__(self, kinds: Sequence[Kind], count: int, spread: float) -> None:
        super().__init__()
        self._spread = spread
        for kind in kinds:
            self.register_parameter(kind.name, nn.Parameter(torch.empty(kind.coordinates, count)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the frequencies from a normal distribution whose standard deviation is the spread."""
        for frequencies in self.parameters():
            nn.init.normal_(frequencies, std=self._spread)

    def forward(self, basis: Transform) -> Tensor:
        """The phases at the basis's points, as (point, count)."""
        return basis.coordinates.flatten(0, -2) @ getattr(self, basis.kind.name)


def sinusoids(phases: Tensor) -> Tensor:
    """The cosines and the sines of phases (…, count), as (…, 2 × count)."""
    return torch.cat([phases.cos(), phases.sin()], dim=-1)

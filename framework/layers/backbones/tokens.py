"""Points as tokens, (point, batch, head, channel): features of where each lies, and attention in linear time."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from data_tools.errors import OpmixError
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


def head_width(width: int, heads: int, in_pairs: bool = False) -> int:
    """The channels of each head. It refuses a width that the heads cannot share evenly, or `in_pairs` if asked."""
    if width % (multiple := 2 * heads if in_pairs else heads):
        raise OpmixError(f"model.width={width} must be a multiple of {multiple}, for a backbone with heads={heads}.")
    return width // heads


def attend(queries: Tensor, keys: Tensor, values: Tensor, basis: Transform) -> Tensor:
    """Linear attention: q(x) · ∫ k(y) v(y) dy, over a domain of area one."""
    integral = basis.total(torch.einsum("pbhk,pbhv->bhkv", keys * basis.area_shares.reshape(-1, 1, 1, 1), values))
    return torch.einsum("pbhk,bhkv->pbhv", queries, integral)

"""DeepONet: a branch network reads the field at sensors, and weights the functions of a trunk network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from framework.bases.basis import Kind, Transform
from framework.layers.backbone import Backbone, perceptron
from framework.layers.backbones.tokens import Phases, sinusoids

_CHANNELS = 4  # that a sensor reads
_SHARPNESS = 4.0  # at the start
_FAINTEST = -40.0  # a sensor's weight stays above denormal numbers


class DeepONet(Backbone):
    """A sum of `rank` learned functions of position, weighted by what `sensors` read of the field.

    A sensor is a mean over a learned bump, and not one point, so that any grid or mesh can be read.
    """

    def __init__(
        self, width: int, kinds: Sequence[Kind], layers: int = 3, hidden: int = 128, sensors: int = 64, rank: int = 64
    ) -> None:
        super().__init__()
        self.require_positive(layers=layers, hidden=hidden, sensors=sensors, rank=rank)
        self.require_space(kinds)
        self.read = nn.Linear(width, _CHANNELS)
        self.sensors = nn.ModuleDict({kind.name: _Sensors(kind, sensors) for kind in kinds})
        self.branch = perceptron(sensors * _CHANNELS, *[hidden] * (layers - 1), rank * width)
        self.shortcut = nn.Linear(sensors * _CHANNELS, rank * width, bias=False)
        self.phases = Phases(kinds, hidden, spread=2.0)
        self.trunk = perceptron(2 * hidden, *[hidden] * (layers - 1), rank)

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Read v (*space, batch, width) at the sensors, and give the weighted sum at the same points."""
        readings = self.sensors[basis.kind.name](self.read(v).flatten(0, -3), basis).flatten(1)
        coefficients = (self.branch(readings) + self.shortcut(readings)).unflatten(1, (-1, v.shape[-1]))
        return torch.einsum("pr,brc->pbc", self.trunk(sinusoids(self.phases(basis))), coefficients).reshape(v.shape)


class _Sensors(nn.Module):
    def __init__(self, kind: Kind, count: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.empty(count, kind.coordinates))
        self.log_sharpness = nn.Parameter(torch.empty(count))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.centres, -1, 1)
        nn.init.zeros_(self.log_sharpness)

    def forward(self, values: Tensor, basis: Transform) -> Tensor:
        """(point, batch, channel) gives (batch, sensor, channel)."""
        distances = (basis.coordinates.flatten(0, -2)[:, None] - self.centres).square().sum(-1)
        bumps = (-_SHARPNESS * self.log_sharpness.exp() * distances).clamp_min(_FAINTEST).exp()
        weights = bumps * basis.area_shares.reshape(-1, 1)
        return basis.total(torch.einsum("ps,pbc->bsc", weights / basis.total(weights.sum(0)), values))

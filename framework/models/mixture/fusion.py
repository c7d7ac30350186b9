"""How the experts' outputs, (expert, *space, batch, field), become one rate of change."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.layers.spectral import SpectralLayer
from framework.models.weight_roles import Channel, WeightAxes, labelled


class ZeroLinear(nn.Linear):
    """A linear map that starts at zero, so that an untrained model predicts persistence."""

    def reset_parameters(self) -> None:
        """Set the weight and the bias to zero."""
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)


class SumFusion(nn.Module):
    """Adds the experts' outputs, for an equation whose terms add."""

    def forward(self, outputs: Tensor, basis: Transform) -> Tensor:
        """From (expert, *space, batch, field) to (*space, batch, field)."""
        return outputs.sum(0)


class NetworkFusion(nn.Module):
    """Concatenates the experts' outputs, and applies one spectral layer and a pointwise network."""

    def __init__(self, experts: int, fields: Sequence[Channel], width: int, kind: Kind) -> None:
        super().__init__()
        outputs = [field._replace(role=f"output of expert {number}") for number in range(experts) for field in fields]
        self.lift = labelled(nn.Linear(len(outputs), width), WeightAxes(columns=outputs))
        self.layer = SpectralLayer(width, [kind])
        self.hidden = nn.Linear(width, width)
        self.output = labelled(ZeroLinear(width, len(fields)), WeightAxes(rows=fields))

    def forward(self, outputs: Tensor, basis: Transform) -> Tensor:
        """From (expert, *space, batch, field) to (*space, batch, field)."""
        v = self.layer(self.lift(outputs.movedim(0, -2).flatten(-2)), basis)
        return self.output(functional.gelu(self.hidden(v)))

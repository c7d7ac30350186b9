"""How the experts' outputs, (expert, *space, batch, field), become one rate of change."""

from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.operators.layer import SpectralLayer


class ZeroLinear(nn.Linear):
    """Starts at zero, so that an untrained model predicts persistence."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)


class SumFusion(nn.Module):
    def forward(self, outputs: Tensor, basis: Transform) -> Tensor:
        return outputs.sum(0)


class NetworkFusion(nn.Module):
    """Concatenate, one spectral layer, a pointwise MLP."""

    def __init__(self, experts: int, fields: int, width: int, kind: Kind) -> None:
        super().__init__()
        self.lift = nn.Linear(experts * fields, width)
        self.layer = SpectralLayer(width, [kind])
        self.hidden = nn.Linear(width, width)
        self.output = ZeroLinear(width, fields)

    def forward(self, outputs: Tensor, basis: Transform) -> Tensor:
        v = self.layer(self.lift(outputs.movedim(0, -2).flatten(-2)), basis)
        return self.output(functional.gelu(self.hidden(v)))

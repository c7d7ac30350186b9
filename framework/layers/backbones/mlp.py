"""A network that acts on each point alone: for ODEs and time series."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from framework.bases.basis import Kind, Transform
from framework.layers.backbone import Backbone


class Mlp(Backbone):
    """Residual layers that mix the channels at each point, and never the points."""

    def __init__(self, width: int, kinds: Sequence[Kind], layers: int = 4) -> None:
        super().__init__()
        self.require_positive(layers=layers)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Apply the layers in turn to v (*space, batch, width)."""
        for layer in self.layers:
            v = v + functional.gelu(layer(v))
        return v

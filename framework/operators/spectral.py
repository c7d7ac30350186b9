"""A stack of spectral layers, as an expert's backbone."""

from collections.abc import Sequence

from torch import Tensor, nn

from data_tools.errors import require_choice
from framework.bases.basis import Kind, Transform
from framework.operators.backbone import Backbone
from framework.operators.layer import KERNELS, SpectralLayer


class Spectral(Backbone):
    def __init__(
        self,
        width: int,
        kinds: Sequence[Kind],
        layers: int = 4,
        order: int = 1,
        norm: bool = False,
        kernel: str = "dense",
        residual: bool = False,
    ) -> None:
        super().__init__()
        self.require_positive(width=width, layers=layers, order=order)
        require_choice("kernel", kernel, KERNELS)
        self.layers = nn.ModuleList(
            SpectralLayer(width, kinds, order=order, norm=norm, kernel=kernel) for _ in range(layers)
        )
        self.residual, self.uses_decay = residual, kernel != "dense"

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        for layer in self.layers:
            v = layer(v, basis, decay, self.residual)
        return v

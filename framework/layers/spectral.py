"""A stack of spectral layers, as an expert's backbone."""

from collections.abc import Sequence

from torch import Tensor, nn

from data_tools.errors import require_choice
from framework.bases.basis import Kind, Transform
from framework.layers.backbone import Backbone
from framework.layers.layer import KERNELS, SpectralLayer


class Spectral(Backbone):
    """A stack of `SpectralLayer`s: an FNO or SFNO, or with `order` above 1 its higher-order form."""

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
        stack = [SpectralLayer(width, kinds, order=order, norm=norm, kernel=kernel) for _ in range(layers)]
        self.layers = nn.ModuleList(stack)
        self.residual = residual
        self.uses_decay = kernel != "dense"

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Apply the layers in turn to v (*space, batch, width)."""
        for layer in self.layers:
            v = layer(v, basis, decay, self.residual)
        return v

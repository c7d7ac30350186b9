"""neuraloperator's U-shaped neural operator."""

import contextlib
import io
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec

from torch import Tensor, nn

from data_tools.errors import OpmixError
from framework.bases.basis import Kind
from framework.layers.adopted import Adopted

_WIDENINGS = (1, 2, 2, 2, 1)  # for each layer: its width is multiplied by this, and its modes are divided by it
_SCALINGS = (1.0, 0.5, 1.0, 2.0, 1.0)  # for each layer: the size of its output's grid over that of its input's


class Uno(Adopted):
    """Five spectral layers, of which the inner three work at twice the width and half the modes."""

    def __init__(self, width: int, kinds: Sequence[Kind], modes: int = 16) -> None:
        if find_spec("neuralop") is None:
            raise OpmixError("UNO needs neuraloperator. In opmix's folder, run: pip install '.[peers]'")
        from neuralop.layers.fno_block import FNOBlocks
        from neuralop.models import UNO

        def build(dimensions: int) -> nn.Module:
            with contextlib.redirect_stdout(io.StringIO()):  # it prints its settings for each layer
                return UNO(
                    *[width] * 3,  # the channels in, out and between
                    lifting_channels=2 * width,
                    projection_channels=2 * width,
                    positional_embedding=None,
                    n_layers=len(_SCALINGS),
                    uno_out_channels=[width * factor for factor in _WIDENINGS],
                    uno_n_modes=[[max(modes // divisor, 2)] * dimensions for divisor in _WIDENINGS],
                    uno_scalings=[[scaling] * dimensions for scaling in _SCALINGS],
                    channel_mlp_skip="linear",
                    operator_block=partial(FNOBlocks, conv_module=_resampling_convolution()),
                )

        self.require_positive(modes=modes)
        super().__init__(kinds, build)


def _resampling_convolution() -> type:
    from neuralop.layers.spectral_convolution import SpectralConv

    class Resampling(SpectralConv):
        """Changes the grid as the skips beside it do. The inverse FFT to another size loses negative wavenumbers."""

        def forward(self, x: Tensor, output_shape: Sequence[int] | None = None) -> Tensor:
            return self.transform(super().forward(x, x.shape[2:]), output_shape)

    return Resampling

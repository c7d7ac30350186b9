"""A whole neural operator for use on its own, with PyTorch's usual layout."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Axis, Domain, Grid, Sphere
from framework.bases.basis import Transform
from framework.bases.precision import autocast_type
from framework.bases.selection import basis_for, kind_of, resized
from framework.kernels.calling import can_fuse
from framework.layers.spectral import Spectral, SpectralLayer

_CHANNELS_FOR_EACH_INPUT = 6  # with fewer, forming the lifted field is as quick


class SpectralOperator(nn.Module):
    """An FNO, HO-FNO or SFNO for your own training loop: a linear lift, spectral layers and a projection.

    It takes (batch, channel, *space) at any resolution.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the output.
        width: The number of channels within the layers.
        modes: One count for each axis of space. m keeps wavenumbers up to m // 2 on a periodic axis, and m cosines on a
            bounded one. On the sphere, (m, m) keeps the degrees below m. A grid with fewer uses those that it has.
        layers: The number of spectral layers.
        order: How many pointwise maps are multiplied before each transform; 1 is the plain FNO or SFNO.
        norm: Scale each of those factors to a root mean square of one at each point.
        boundaries: For all axes or for each: "periodic", or any other that an `Axis` takes, which gives cosines.
        sphere: "legendre-gauss", "equiangular" or "cell-centred", for fields on (latitude, longitude).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        width: int,
        modes: Sequence[int],
        layers: int,
        order: int = 1,
        norm: bool = False,
        boundaries: str | Sequence[str] = "periodic",
        sphere: str | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(modes, Sequence) or not modes or min(modes) < 1:
            raise OpmixError(f"modes={modes} must hold a positive count for each axis, such as (16, 16).")
        self.modes = tuple(modes)
        self._domain = _any_domain(self.modes, boundaries, sphere)
        self.backbone = Spectral(width, [kind_of(self._domain, self.modes)], layers, order, norm)
        self.lift = nn.Linear(in_channels, width)
        self.projection = nn.Linear(width, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the operator.

        Args:
            x: The input, of shape (batch, in_channels, *space).

        Returns:
            The output on the same points, of shape (batch, out_channels, *space).
        """
        if x.ndim != 2 + len(self.modes) or x.shape[1] != self.lift.in_features:
            expected = f"(batch, {self.lift.in_features}, *space) with {len(self.modes)} space axes"
            raise OpmixError(f"The input has shape {tuple(x.shape)}, but this operator takes {expected}.")
        basis = basis_for(resized(self._domain, x.shape[2:]), self.modes, like=self.lift.weight)
        x = x.movedim((0, 1), (-2, -1)).contiguous()
        if self._skips_lifted_field(x, basis):
            first: Any = self.backbone.layers[0]
            v = first.after_lift(self.lift, x, basis)
            for layer in self.backbone.layers[1:]:
                v = layer(v, basis)
        else:
            v = self.backbone(self.lift(x), basis)
        return self.projection(v).movedim((-2, -1), (0, 1)).contiguous()

    def _skips_lifted_field(self, x: Tensor, basis: Transform) -> bool:
        """Whether the first layer can take the lift into its own maps, and gains by it."""
        if not can_fuse() or basis.lines is None or autocast_type(x) or x.dtype != basis.eigenvalues.dtype:
            return False
        # These are then not called, so a user must not have replaced them or hooked into them.
        bypassed = {self.lift: nn.Linear, self.backbone: Spectral, self.backbone.layers[0]: SpectralLayer}
        is_narrow = _CHANNELS_FOR_EACH_INPUT * self.lift.in_features <= self.lift.out_features
        return is_narrow and all(_is_plain(*pair) for pair in bypassed.items())


def _is_plain(module: nn.Module, expected: type) -> bool:
    hooks = (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks)
    return type(module) is expected and not any(hooks)


def _any_domain(modes: tuple[int, ...], boundaries: str | Sequence[str], sphere: str | None) -> Domain:
    """The right geometry at an arbitrary resolution."""
    if sphere is not None:
        if len(modes) != 2 or modes[0] != modes[1] or boundaries != "periodic":
            raise OpmixError(f"A sphere takes modes=(m, m) and no boundaries, not {modes} and {boundaries!r}.")
        return Sphere(4, 8, sphere)
    each = [boundaries] * len(modes) if isinstance(boundaries, str) else boundaries
    if len(each) != len(modes):
        raise OpmixError(f"boundaries={boundaries} must have one entry for each of the {len(modes)} axes.")
    return Grid(tuple(Axis(str(index), 2, boundary=boundary) for index, boundary in enumerate(each)))

"""The spectral layers of a rank that holds one slab of the grid, and one shard of the modes."""

from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from framework.bases.basis import Basis, Transform
from framework.layers.spectral import Spectral, SpectralLayer
from framework.placement.collectives import all_gather_parallel, all_reduce_parallel, reduce_scatter
from framework.placement.exchanges import Exchange
from framework.placement.process_group import ProcessGroup


class SlabTransform(Transform):
    """This rank's part of a basis. Only truncated coefficients travel, so the traffic does not depend on the grid.

    `local` is the transform of this rank's slab alone: it has all the modes, and its analysis is a partial sum.
    """

    def __init__(self, basis: Basis, space: ProcessGroup) -> None:
        row_count = (*basis.area_shares.shape, 1)[0]  # a single point is one row
        rows = space.shard_range(row_count)
        self._space = space
        self.local = basis.slab(slice(rows.start, rows.stop))
        self._rows = space.shard_sizes(row_count)
        # Modes are sharded by their number within the kind, as the weights are; a small grid has fewer of them.
        self._modes = [int(basis.has_mode[space.shard_range(basis.kind.modes, r)].sum()) for r in range(space.size)]
        self.kind = basis.kind
        self.lines = self.local.lines
        self.mode_numbers = space.local_shard(basis.mode_numbers, self._modes)
        self.eigenvalues = space.local_shard(basis.eigenvalues, self._modes)
        self.coordinates = self.own(basis.coordinates)
        self.area_shares = self.own(basis.area_shares)

    def total(self, partial: Tensor) -> Tensor:
        """Sum the ranks' sums over their own points."""
        return all_reduce_parallel(self._space, partial, "spectral")

    def whole(self, field: Tensor) -> Tensor:
        """Join the ranks' slabs of a field."""
        return all_gather_parallel(self._space, field, self._rows, "spectral")

    def own(self, whole: Tensor) -> Tensor:
        """This rank's slab of a whole field."""
        return whole if self._space.size == 1 else self._space.local_shard(whole, self._rows)

    def finish_analysis(self, values: Tensor) -> Tensor:
        """Finish the slab's analysis, and keep this rank's modes of the sum over all slabs."""
        return reduce_scatter(self._space, self.local.finish_analysis(values), self._modes, "spectral")

    def begin_synthesis(self, coefficients: Tensor) -> Tensor:
        """Gather all the modes, and begin the slab's synthesis."""
        return self.local.begin_synthesis(all_gather_parallel(self._space, coefficients, self._modes, "spectral"))

    def start_sum(self, partial: Tensor) -> Exchange:
        """Start the collective that follows `local.finish_analysis`."""
        return Exchange.reduce_scatter(self._space, partial, self._modes, "spectral")

    def start_gather(self, coefficients: Tensor) -> Exchange:
        """Start the collective that comes before `local.begin_synthesis`."""
        return Exchange.all_gather_parallel(self._space, coefficients, self._modes, "spectral")


class OverlappedSpectral(Spectral):
    """A `Spectral` backbone on a slab, in which one half of the batch computes while the other's coefficients travel.

    The kernel takes both halves at once, since it would otherwise read its weights, and write their gradient, twice.
    """

    parts = 2  # of a batch

    def forward(self, v: Tensor, basis: Transform, decay: Tensor | None = None) -> Tensor:
        """Apply the layers in turn to v (*space, batch, width)."""
        assert isinstance(basis, SlabTransform)
        layers = cast(list[SpectralLayer], list(self.layers))

        def enter(layer: SpectralLayer, half: Tensor) -> tuple[Tensor, Exchange]:
            half, partial = layer.enter(half, basis.local)
            return half, basis.start_sum(partial)

        def mix(layer: SpectralLayer, entered: list[tuple[Tensor, Exchange]]) -> list[tuple[Tensor, Exchange]]:
            coefficients = torch.cat([summing.wait() for _, summing in entered], -2)
            mixed = layer.kernel(coefficients, basis, decay).to(coefficients.dtype)
            parts = mixed.split([half.shape[-2] for half, _ in entered], -2)
            return [(half, basis.start_gather(part)) for (half, _), part in zip(entered, parts, strict=True)]

        def leave(layer: SpectralLayer, half: Tensor, gathering: Exchange) -> Tensor:
            return layer.leave(half, gathering.wait(), basis.local, self.residual)

        # A single sample comes this way too: under ZeRO-3, ranks with batches of any size must call the same modules.
        mixed = mix(layers[0], [enter(layers[0], half) for half in v.chunk(self.parts, -2)])
        for before, layer in pairwise(layers):
            mixed = mix(layer, [enter(layer, leave(before, *half)) for half in mixed])
        return torch.cat([leave(layers[-1], *half) for half in mixed], -2)


def keep_order_of_gradients(model: nn.Module, zero: int, data: ProcessGroup) -> None:
    """Leave batches whole where ZeRO needs the gradients in the same order on all the data ranks.

    Stages 2 and 3 fill their buckets as the gradients come. A rank with one sample has no halves, and so another order.
    """
    if zero >= 2 and data.size > 1:
        for module in model.modules():
            if isinstance(module, OverlappedSpectral):
                module.parts = 1

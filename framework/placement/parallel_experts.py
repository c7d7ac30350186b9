"""Divide the work of a model's experts among ranks, by expert and by slab of the grid. Their outputs stay whole."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from framework.bases.basis import Basis, Transform
from framework.bases.precision import autocast_device
from framework.layers.spectral import DenseKernel
from framework.models.experts import Experts, Stacked
from framework.placement.collectives import (
    all_gather_parallel,
    all_gather_replicated,
    all_reduce_parallel,
    copy_to_parallel,
    reduce_scatter,
    scatter,
)
from framework.placement.device_mesh import DeviceMesh
from framework.placement.process_group import ProcessGroup

_MOST_SLABS = 64


class ParallelExperts(Experts):
    """This rank's experts, with its shard of their dense kernels' modes, run on its slab of the grid."""

    def __init__(self, whole: Experts, ranks: DeviceMesh, bf16: bool) -> None:
        own = {str(number): whole[str(number)] for number in ranks.expert.shard_range(len(whole))}
        super().__init__(own, whole.kinds, whole.are_alike)
        self.may_batch &= ranks.space.size == 1  # vmap cannot take the collectives within a layer
        for module in self.modules():
            if isinstance(module, DenseKernel) and module.is_sharded:
                module.keep_modes(ranks.space.shard_range(module.kind.modes))
        self._expert_sizes = ranks.expert.shard_sizes(len(whole))
        self._ranks = ranks
        self._bf16 = bf16
        self._slabs: dict[Basis, SlabTransform] = {}

    def forward(
        self,
        key: str,
        basis: Basis,
        fields: Sequence[Tensor],
        constants: Sequence[Tensor],
        stacked: Stacked | None = None,
    ) -> Tensor:
        """Scatter the fields into slabs, run this rank's experts, and gather every expert's whole output."""
        ranks = self._ranks
        if basis not in self._slabs:
            if len(self._slabs) >= _MOST_SLABS:  # every sample may have a mesh of its own
                self._slabs.clear()
            self._slabs[basis] = SlabTransform(basis, ranks.space)
        rows = ranks.space.shard_sizes(len(fields[0]))
        slabs = [scatter(ranks.space, field, rows, "state") for field in fields]
        if ranks.space.size == 1:  # then both kinds are summed over the same ranks
            inputs = copy_to_parallel(ranks.expert, [*slabs, *constants], "experts")
        else:
            inputs = copy_to_parallel(ranks.expert, slabs, "experts")
            inputs += copy_to_parallel(ranks.model, constants, "experts")
        with torch.autocast(autocast_device(fields[0]), torch.bfloat16) if self._bf16 else nullcontext():
            local = self.run_local(key, self._slabs[basis], inputs, stacked)
        slab = all_gather_replicated(ranks.expert, local.to(fields[0].dtype), self._expert_sizes, "experts")
        return all_gather_replicated(ranks.space, slab.transpose(0, 1), rows, "state").transpose(0, 1)


class SlabTransform(Transform):
    """This rank's part of a basis. Only truncated coefficients travel, so the traffic does not depend on the grid."""

    def __init__(self, basis: Basis, space: ProcessGroup) -> None:
        row_count = (*basis.area_shares.shape, 1)[0]  # a single point is one row
        rows = space.shard_range(row_count)
        self._space = space
        self._slab = basis.slab(slice(rows.start, rows.stop))
        self._rows = space.shard_sizes(row_count)
        # Modes are sharded by their number within the kind, as the weights are; a small grid has fewer of them.
        self._modes = [int(basis.has_mode[space.shard_range(basis.kind.modes, r)].sum()) for r in range(space.size)]
        self.kind = basis.kind
        self.lines = self._slab.lines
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
        return reduce_scatter(self._space, self._slab.finish_analysis(values), self._modes, "spectral")

    def begin_synthesis(self, coefficients: Tensor) -> Tensor:
        """Gather all the modes, and begin the slab's synthesis."""
        return self._slab.begin_synthesis(all_gather_parallel(self._space, coefficients, self._modes, "spectral"))

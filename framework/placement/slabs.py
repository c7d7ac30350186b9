"""A transform of which each rank holds a slab of the grid's rows and a share of the modes."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from framework.bases.basis import Basis, Transform
from framework.placement.crossings import gather_for_each, sum_for_each, sum_into_shares
from framework.placement.settings import share_of
from framework.placement.team import Team


class SlabTransform(Transform):
    """Only truncated coefficients travel, so the traffic does not depend on the grid. Autocast does not reach it."""

    def __init__(self, basis: Basis, team: Team) -> None:
        count = (*basis.area_shares.shape, 1)[0]  # a single point is one row
        rows = team.share(count)
        self._slab, self._team = basis.slab(slice(rows.start, rows.stop)), team
        # Modes are dealt out by their number within the kind, as the weights are; a small grid has fewer of them.
        shares = [share_of(basis.kind.modes, team.size, member) for member in range(team.size)]
        self._sizes = [int(basis.has_mode[share].sum()) for share in shares]
        self.kind, self.lines = basis.kind, self._slab.lines
        self.mode_numbers = team.own(basis.mode_numbers, self._sizes)
        self.eigenvalues = team.own(basis.eigenvalues, self._sizes)
        self._rows = team.share_sizes(count)
        self.coordinates, self.area_shares = self.own(basis.coordinates), self.own(basis.area_shares)

    def total(self, partial: Tensor) -> Tensor:
        return sum_for_each(self._team, partial, "spectral")

    def whole(self, field: Tensor) -> Tensor:
        return gather_for_each(self._team, field, self._rows, "spectral")

    def own(self, whole: Tensor) -> Tensor:
        return whole if self._team.size == 1 else self._team.own(whole, self._rows)

    def analyse(self, field: Tensor) -> Tensor:
        with _without_autocast(field):
            return super().analyse(field.to(self.eigenvalues.dtype))

    def synthesise(self, coefficients: Tensor) -> Tensor:
        with _without_autocast(coefficients):
            return super().synthesise(coefficients.to(self.eigenvalues.dtype))

    def finish_analysis(self, values: Tensor) -> Tensor:
        return sum_into_shares(self._team, self._slab.finish_analysis(values), self._sizes, "spectral")

    def begin_synthesis(self, coefficients: Tensor) -> Tensor:
        return self._slab.begin_synthesis(gather_for_each(self._team, coefficients, self._sizes, "spectral"))


def _without_autocast(values: Tensor) -> AbstractContextManager[Any]:
    return nullcontext() if values.is_meta else torch.autocast(values.device.type, enabled=False)

"""A group of ranks, and its collectives. Shares may be of unequal size, and a team of one does nothing."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, distributed

from framework.placement.settings import share_of


@dataclass(frozen=True, eq=False)
class Team:
    size: int = 1
    index: int = 0
    group: Any = None  # without one, the team only counts what it would send
    traffic: Counter[str] = field(default_factory=Counter)  # bytes that this rank sends, by purpose, on a ring

    def share(self, count: int) -> range:
        return share_of(count, self.size, self.index)

    def share_sizes(self, count: int) -> list[int]:
        return [len(share_of(count, self.size, member)) for member in range(self.size)]

    def sum(self, values: Tensor, purpose: str) -> Tensor:
        if self.size == 1:
            return values
        total = values.clone(memory_format=torch.contiguous_format)
        self._run(distributed.all_reduce, total)
        self.traffic[purpose] += 2 * total.nbytes * (self.size - 1) // self.size
        return total

    def gather(self, own: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
        """Join every member's share along the first axis."""
        if self.size == 1:
            return own
        pieces = own.new_empty(self.size, max(sizes), *own.shape[1:])
        self._run(distributed.all_gather, list(pieces), _padded(own, max(sizes)))
        self.traffic[purpose] += pieces[0].nbytes * (self.size - 1)
        if min(sizes) == max(sizes):
            return pieces.flatten(0, 1)
        return torch.cat([piece[:size] for piece, size in zip(pieces, sizes, strict=True)])

    def sum_and_scatter(self, whole: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
        """This member's share, along the first axis, of the sum over members."""
        if self.size == 1:
            return whole
        pieces = [_padded(piece, max(sizes)) for piece in whole.split(list(sizes))]
        own = torch.empty_like(pieces[0])
        self._run(distributed.reduce_scatter, own, pieces)
        self.traffic[purpose] += own.nbytes * (self.size - 1)
        return own[: sizes[self.index]]

    def own(self, whole: Tensor, sizes: Sequence[int]) -> Tensor:
        return whole.narrow(0, sum(sizes[: self.index]), sizes[self.index])

    def exchange(self, value: Any) -> list[Any]:
        """Every member's Python value, in order. It also waits for them all."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, group=self.group)
        return values

    def wait(self) -> None:
        self.exchange(None)

    def _run(self, collective: Callable[..., Any], *tensors: Tensor | list[Tensor]) -> None:
        if self.group is not None:
            collective(*tensors, group=self.group)


def _padded(values: Tensor, size: int) -> Tensor:
    if len(values) == size:
        return values.contiguous()
    return torch.cat([values, values.new_zeros(size - len(values), *values.shape[1:])])

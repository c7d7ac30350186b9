"""Differentiable collectives in two steps, a start and a wait, between which a rank computes something else.

Autograd runs its nodes in the reverse of the order in which they were made. So the gradient's collective starts where
the forward one was waited for, and is waited for where that started: the same work hides both.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from framework.placement.process_group import Pending, ProcessGroup

Start = Callable[[Tensor], Pending]


@dataclass
class _Link:
    """What the two nodes of an exchange share. In the graph, an empty tensor joins them."""

    forward: Start
    backward: Start
    pending: Pending | None = None

    def wait(self) -> Tensor:
        pending, self.pending = self.pending, None  # or the graph would keep the buffers
        assert pending is not None
        return pending.wait()


class _Start(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, link: _Link) -> Tensor:
        """Start the collective."""
        ctx.link = link
        link.pending = link.forward(values)
        return values.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        """Wait for the gradient."""
        return ctx.link.wait(), None


class _Wait(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _: Tensor, link: _Link) -> Tensor:
        """Wait for the result."""
        ctx.link = link
        return link.wait()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """Start the gradient's collective."""
        ctx.link.pending = ctx.link.backward(gradient)
        return gradient.new_empty(0), None


class Exchange:
    """A differentiable collective that is under way. Its constructors are named as in `collectives`."""

    def __init__(self, values: Tensor, forward: Start, backward: Start) -> None:
        self._link = _Link(forward, backward)
        self._joint = _Start.apply(values, self._link)

    def wait(self) -> Tensor:
        """The result. Every rank must ask for it, and only once."""
        return _Wait.apply(self._joint, self._link)

    @classmethod
    def all_gather_replicated(
        cls, group: ProcessGroup, shard: Tensor, sizes: Sequence[int], purpose: str
    ) -> "Exchange":
        """All the ranks' shards, joined. Backward: this rank's shard of the gradient."""
        gather = partial(group.start_all_gather, sizes=sizes, purpose=purpose)
        return cls(shard, gather, lambda gradient: Pending(partial(group.local_shard, gradient, sizes)))

    @classmethod
    def all_gather_parallel(cls, group: ProcessGroup, shard: Tensor, sizes: Sequence[int], purpose: str) -> "Exchange":
        """All the ranks' shards, joined. Backward: reduce-scatter."""
        gather = partial(group.start_all_gather, sizes=sizes, purpose=purpose)
        return cls(shard, gather, partial(group.start_reduce_scatter, sizes=sizes, purpose=purpose))

    @classmethod
    def reduce_scatter(cls, group: ProcessGroup, term: Tensor, sizes: Sequence[int], purpose: str) -> "Exchange":
        """This rank's shard of the sum of the ranks' terms. Backward: all-gather."""
        gather = partial(group.start_all_gather, sizes=sizes, purpose=purpose)
        return cls(term, partial(group.start_reduce_scatter, sizes=sizes, purpose=purpose), gather)

"""Differentiable collectives. The right backward rule depends on what the ranks do next; a wrong one raises no error.

A *replicated* result is one from which all ranks go on to compute the same thing, so that each holds its whole
gradient. After a *parallel* one each rank computes its own part, and their gradients must be summed.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from framework.placement.process_group import ProcessGroup

Map = Callable[[Tensor], Tensor]


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, forward: Map, backward: Map) -> Tensor:
        """Apply one map, and keep the other for the gradient."""
        ctx.backward_map = backward
        return forward(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        """Apply the map that was kept."""
        return ctx.backward_map(gradient), None, None


class _CopyToParallel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, group: ProcessGroup, purpose: str, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Hand the tensors on."""
        ctx.all_reduce = partial(group.all_reduce, purpose=purpose)
        return tuple(tensor.view_as(tensor) for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """Sum the gradients over the ranks, as one flat tensor."""
        flat = ctx.all_reduce(torch.cat([gradient.flatten() for gradient in gradients]))
        sums = flat.split([gradient.numel() for gradient in gradients])
        return None, None, *(total.view(one.shape) for total, one in zip(sums, gradients, strict=True))


def _apply(group: ProcessGroup, values: Tensor, forward: Map, backward: Map) -> Tensor:
    return values if group.size == 1 else _Collective.apply(values, forward, backward)


def copy_to_parallel(group: ProcessGroup, tensors: Sequence[Tensor], purpose: str) -> list[Tensor]:
    """Hand on tensors, which every rank holds, unchanged. Backward: one all-reduce for them all."""
    learning = [tensor for tensor in tensors if tensor.requires_grad]
    if group.size == 1 or not learning:
        return list(tensors)
    copies = iter(_CopyToParallel.apply(group, purpose, *learning))
    return [next(copies) if tensor.requires_grad else tensor for tensor in tensors]


def scatter(group: ProcessGroup, whole: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
    """This rank's shard of `whole`, which every rank holds. Backward: all-gather."""
    gather = partial(group.all_gather, sizes=sizes, purpose=purpose)
    return _apply(group, whole, partial(group.local_shard, sizes=sizes), gather)


def all_gather_replicated(group: ProcessGroup, shard: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
    """All the ranks' shards, joined. Backward: this rank's shard of the gradient."""
    gather = partial(group.all_gather, sizes=sizes, purpose=purpose)
    return _apply(group, shard, gather, partial(group.local_shard, sizes=sizes))


def all_gather_parallel(group: ProcessGroup, shard: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
    """All the ranks' shards, joined. Backward: reduce-scatter."""
    gather = partial(group.all_gather, sizes=sizes, purpose=purpose)
    return _apply(group, shard, gather, partial(group.reduce_scatter, sizes=sizes, purpose=purpose))


def reduce_scatter(group: ProcessGroup, term: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
    """This rank's shard of the sum of the ranks' terms. Backward: all-gather."""
    gather = partial(group.all_gather, sizes=sizes, purpose=purpose)
    return _apply(group, term, partial(group.reduce_scatter, sizes=sizes, purpose=purpose), gather)


def all_reduce_parallel(group: ProcessGroup, term: Tensor, purpose: str) -> Tensor:
    """The sum of the ranks' terms. Backward: all-reduce."""
    total = partial(group.all_reduce, purpose=purpose)
    return _apply(group, term, total, total)


def all_gather_samples(group: ProcessGroup, shard: Tensor, sizes: Sequence[int]) -> Tensor:
    """The data ranks' samples, joined. The gradient is scaled, since DeepSpeed averages where this loss needs a sum."""
    gather = partial(group.all_gather, sizes=sizes, purpose="losses")
    return _apply(group, shard, gather, lambda gradient: group.local_shard(gradient, sizes) * group.size)

"""Run a large piece of work again in the backward pass, in place of keeping all that it made."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from framework.bases.basis import Basis
from framework.bases.tracing import can_read_values

Result = TypeVar("Result")


def recomputed(function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`, of which the backward pass keeps only the arguments."""
    if not torch.is_grad_enabled():
        return function(*arguments)

    def run(*arguments: Any) -> Result:
        # These products need a kept value, so the work runs again before any module's backward pass begins. Within
        # one, ZeRO-3 would release the weights that it has just gathered.
        return tree_map_only(Tensor, lambda result: result * result.new_ones(()), function(*arguments))

    with set_checkpoint_early_stop(False):  # or it could leave out a collective that other ranks wait in
        return checkpoint(run, *arguments, use_reentrant=False, preserve_rng_state=False)


def may_divide_work(basis: Basis) -> bool:
    """Whether work may be split or recomputed according to the number of points.

    Under ZeRO-3 all ranks must call the same modules equally often, which they would not on meshes of different sizes.
    That is also why the size of a rank's batch is never looked at.
    """
    return basis.kind.has_fixed_modes and can_read_values()

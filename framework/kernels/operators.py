"""Define the `opmix::` operators: one name for a piece of work, with torch, C and Triton behind it.

They are built on `torch.library.Library`, since each call of a `custom_op` costs more than a small layer can bear.
"""

import functools
import logging
import pkgutil
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch
from torch.utils._pytree import tree_leaves, tree_map_only

from framework.kernels.calling import is_watched
from framework.kernels.proving import Proven

logger = logging.getLogger(__name__)
Operator = torch._ops.OpOverload
LIBRARY = torch.library.Library("opmix", "DEF")
below_autograd = torch._C._AutoDispatchBelowAutograd  # a block in which an operator skips its rule for autograd
_BATCHED = torch._C.DispatchKeySet(torch._C.DispatchKey.FuncTorchBatched)
_OLDEST_GPU = (8, 0)  # the compute capability of an A100


class Definition(NamedTuple):
    """What stands behind an operator. Each function takes the operator's arguments."""

    in_torch: Callable[..., Any]
    anywhere: Callable[..., Any]  # by C if it can be, and else by torch
    launch: Callable[..., Any]  # by Triton, if its kernel takes the operands
    proven: Proven  # the same, where it has agreed with torch
    flops: Callable[..., int]


DEFINITIONS: dict[Operator, Definition] = {}
_launcher = functools.cache(pkgutil.resolve_name)


def define(
    schema: str,
    *,
    shapes: Callable[..., Any],
    flops: Callable[..., int],
    in_torch: Callable[..., Any],
    in_triton: str,
    in_c: Callable[..., Any] | None = None,
    comparable: Callable[[Any], Any] = lambda result: result,
) -> Operator:
    """Define an operator whose first argument is a tensor. Autocast does not reach into it.

    Args:
        schema: Its name and signature, such as "scale(Tensor x, float factor) -> Tensor".
        shapes: Makes empty results, with the strides of the real ones, for fake and meta tensors.
        flops: Counts the operations in its products of matrices, leaving out those that it merely repeats.
        in_torch: Does the work in torch's operations, on any device.
        in_triton: "module:function" of what does it on a GPU, in one launch. It is imported at the first CUDA tensor,
            and is never given a first argument that is empty or float64.
        in_c: Does it on a CPU. This and the last may return NotImplemented, which leaves the work to `in_torch`.
        comparable: Takes a result to what Triton and torch must agree on, if that is not all of it.
    """
    name = LIBRARY.define(schema)
    operator = getattr(torch.ops.opmix, name).default

    def launch(*arguments: Any) -> Any:
        is_taken = arguments[0].dtype != torch.float64 and arguments[0].numel() > 0
        result = _launcher(in_triton)(*arguments) if is_taken else NotImplemented
        return in_torch(*arguments) if result is NotImplemented else result

    proven = Proven(f"opmix::{name}", launch, in_torch, written_by(operator), comparable)

    def anywhere(*arguments: Any) -> Any:
        with torch._C._DisableAutocast():
            result = in_c(*arguments) if in_c and arguments[0].is_cpu else NotImplemented
            return in_torch(*arguments) if result is NotImplemented else result

    def on_gpu(*arguments: Any) -> Any:
        device = arguments[0].device
        if any(isinstance(one, Tensor) and one.device != device for one in tree_leaves(arguments)):
            raise RuntimeError(f"opmix::{name} expected all its tensors to be on {device}.")
        with torch.cuda.device(device), torch._C._DisableAutocast():
            return (proven if has_triton(device) else in_torch)(*arguments)

    DEFINITIONS[operator] = Definition(in_torch, anywhere, launch, proven, flops)
    LIBRARY.impl(name, anywhere, "CompositeExplicitAutograd")
    LIBRARY.impl(name, on_gpu, "CUDA")
    torch.library.register_fake(operator, shapes, lib=LIBRARY)
    if "torch.utils.flop_counter" in sys.modules:
        register_flop_formulas()
    return operator


def run(operator: Operator, *arguments: Any) -> Any:
    """Call an operator `below_autograd`. On a CPU this goes round the dispatcher, which a small layer would notice."""
    if type(arguments[0]) is Tensor and arguments[0].is_cpu and not is_watched():
        return DEFINITIONS[operator].anywhere(*arguments)
    with below_autograd():
        return operator(*arguments)


def written_by(operator: Operator) -> list[int]:
    """The places of the arguments that an operator changes."""
    return [place for place, one in enumerate(operator._schema.arguments) if one.alias_info and one.alias_info.is_write]


def register_autograd(operator: Operator, apply: Callable[..., Any]) -> Callable[..., Any]:
    """Differentiate an operator by `apply`, which hands its arguments to a Function that calls it `below_autograd`.

    Returns the quickest way to call the operator: only under vmap does it take a second trip through the dispatcher.
    """
    LIBRARY.impl(operator, apply, "Autograd")
    return lambda *arguments: (operator if torch._C._are_functorch_transforms_active() else apply)(*arguments)


def register_experts(operator: Operator, plain: Callable[..., Any], shared: Collection[int] = ()) -> None:
    """Under vmap, give an operator a batch of experts as a new first axis of its tensors, and of its results.

    The arguments at the places `shared` must be the same for all the experts, and all other tensors must differ.
    Any other use of vmap takes the `plain` formula.
    """

    # Not by `torch.library.register_vmap`, whose rule is given plain tensors, and cannot use vmap on them again.
    def batched(*arguments: Any) -> Any:
        level = _functorch.current_level()
        tensors = [(place, one) for place, some in enumerate(arguments) for one in tree_leaves(some)]
        differs = [
            (place, _functorch.maybe_get_level(one) == level) for place, one in tensors if isinstance(one, Tensor)
        ]
        if not any(is_batched for _, is_batched in differs):  # then the batch is that of an outer vmap
            with torch._C._ExcludeDispatchKeyGuard(_BATCHED):
                return operator(*arguments)
        if any(is_batched == (place in shared) for place, is_batched in differs):
            return plain(*arguments)
        with torch._C._ExcludeDispatchKeyGuard(_BATCHED):
            results = operator(*tree_map_only(Tensor, lambda one: _experts_first(one, level), arguments))
        return tree_map_only(Tensor, lambda one: _functorch._add_batch_dim(one, 0, level), results)

    LIBRARY.impl(operator, batched, "FuncTorchBatched")


def _experts_first(tensor: Tensor, level: int) -> Tensor:
    whole, axis = _functorch._unwrap_batched(tensor, level)
    return whole.movedim(axis, 0) if axis else whole


def register_flop_formulas() -> None:
    """Tell torch's FlopCounterMode what the operators compute. It is put off until now, since it imports Triton."""
    from torch.utils.flop_counter import flop_registry, register_flop_formula

    for operator, definition in DEFINITIONS.items():
        if operator.overloadpacket not in flop_registry:
            register_flop_formula(operator.overloadpacket, get_raw=True)(functools.partial(_count, definition.flops))


def _count(flops: Callable[..., int], *arguments: Any, out_val: Any = None) -> int:
    return flops(*arguments)


@functools.cache
def has_triton(device: torch.device) -> bool:
    """Whether Triton can launch kernels on this GPU. If it cannot, the log says why."""
    if torch.version.hip or torch.cuda.get_device_capability(device) < _OLDEST_GPU:
        logger.info("The Triton kernels need an NVIDIA GPU as new as an A100, so the model runs more slowly.")
        return False
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # builds its helper, which takes a C compiler and Python.h
    except Exception as error:
        logger.info("Triton did not start, so the model runs more slowly: %s", error)
        return False
    return True

"""Keep TF32 to the experts of a model whose other parts need all of float32.

Torch has one switch for the whole process, and reads it at each product. So it is turned on for each call of the
experts, and again for each of their nodes in the backward pass.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.utils._pytree import tree_leaves

from framework.bases.precision import allow_tf32
from framework.models.experts import experts_of
from framework.models.model import Model


def allow_tf32_for(model: Model, is_allowed: bool) -> None:
    """Say whether a GPU may round a model's products to TF32. If it `needs_full_float32`, only its experts' may be."""
    allow_tf32(is_allowed and not model.needs_full_float32)
    for experts in experts_of(model).values():
        for hook in vars(experts).pop("_tf32_hooks", ()):
            hook.remove()
        if is_allowed and model.needs_full_float32:
            vars(experts)["_tf32_hooks"] = (
                experts.register_forward_pre_hook(_turn_on),
                experts.register_forward_hook(_after_experts, always_call=True),
            )


def _turn_on(*_: Any) -> None:
    allow_tf32(True)


def _turn_off(*_: Any) -> None:
    allow_tf32(False)


def _after_experts(experts: nn.Module, arguments: tuple[Any, ...], output: Tensor | None) -> None:
    _turn_off()
    if output is not None:  # or they have raised an error
        for node in _nodes_between([one for one in tree_leaves(arguments) if isinstance(one, Tensor)], output):
            node.register_prehook(_turn_on)
            node.register_hook(_turn_off)


def _nodes_between(inputs: Iterable[Tensor], output: Tensor) -> Iterator[Node]:
    """The nodes of the backward pass that lead from an output to the inputs and the weights."""
    seen = {one.grad_fn for one in inputs}
    waiting = [output.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen and node.next_functions:  # a weight's own node outlives the step
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node

"""Let each Triton kernel prove itself against torch's operations, at its first call with operands of a new kind."""

import logging
from collections.abc import Callable, Collection, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

logger = logging.getLogger(__name__)
_TOLERANCE = 1e-3  # of the norm of each result. A faulty kernel is far further off
_ROUNDED_TOLERANCE = 5e-2  # in 16 bits or TF32
_WIDEST_TOLD_APART = 1024  # a longer last axis is one of points, and each mesh has its own


def allows_tf32() -> bool:
    """Whether torch's setting lets a product of float32 matrices round them to TF32."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


class Proven:
    """Calls a `kernel` where it agreed with its `reference`, and otherwise that.

    The arguments at the places `written` are changed by a call. `comparable` gives what must agree of a result.

    Attributes:
        faults: For each kind of operands that has been tried, what was wrong, or None.
    """

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        written: Collection[int],
        comparable: Callable[[Any], Any],
    ) -> None:
        self.faults: dict[Hashable, str | None] = {}
        self._name = name
        self._kernel = kernel
        self._reference = reference
        self._written = written
        self._comparable = comparable

    def __call__(self, *arguments: Any) -> Any:
        """Do the work. A trial reads the device, so while a CUDA graph is captured it is put off."""
        kind = (allows_tf32(), *map(_kind_of, tree_leaves(arguments)))
        if kind not in self.faults and not (arguments[0].is_cuda and torch.cuda.is_current_stream_capturing()):
            fault = self._fault(arguments)
            if fault and not any(self.faults.values()):
                logger.warning("The Triton kernel of %s %s. torch does its work instead.", self._name, fault)
            self.faults[kind] = fault
        return (self._reference if self.faults.get(kind) else self._kernel)(*arguments)

    def _fault(self, arguments: tuple[Any, ...]) -> str | None:
        expected = self._outcome(self._reference, arguments)
        try:
            found = self._outcome(self._kernel, arguments)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            return f"failed with {type(error).__name__}: {str(error).strip()[-300:]}"
        tensors = [one for one in tree_leaves(arguments) if isinstance(one, Tensor) and one.is_floating_point()]
        is_rounded = allows_tf32() or any(one.itemsize < 4 for one in tensors)
        for ours, theirs in zip(found, expected, strict=True):
            is_finite = theirs.isfinite()
            distance, size = (some.where(is_finite, 0).double().norm().item() for some in (ours - theirs, theirs))
            if not distance <= (_ROUNDED_TOLERANCE if is_rounded else _TOLERANCE) * size:
                return f"is off by {distance:.2g} in a result whose norm is {size:.2g}"
        return None

    def _outcome(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> list[Tensor]:
        """All that a function returns and writes. The arguments stay as they are."""
        own = [one.clone() if place in self._written else one for place, one in enumerate(arguments)]
        return tree_leaves([self._comparable(function(*own)), [own[place] for place in self._written]])


def _kind_of(argument: Any) -> Hashable:
    if isinstance(argument, Tensor):
        return argument.dtype, argument.ndim, min((1, *argument.shape)[-1], _WIDEST_TOLD_APART)
    return "a float" if isinstance(argument, float) else argument

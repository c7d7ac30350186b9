"""Tell when a model is traced, and build domains and bases outside the graph, which cannot follow NumPy or SciPy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch

from data_tools.errors import OpmixError

Built = TypeVar("Built")
_blocks_without_reads = 0  # in any thread: a GPU's backward pass, which may run a step again, has one of its own


def built_outside_graph(build: Callable[..., Built], owners: tuple[Any, ...], *arguments: Any) -> Built:
    """`build(*owners, *arguments)`, run once while tracing. The code is compiled again for other `owners`."""
    from framework.bases.constants import CONSTANTS, name_of_built  # loads the compiler, which takes over a second

    return getattr(CONSTANTS, name_of_built(build, [id(owner) for owner in owners], *owners, *arguments))


def values_of(tensor: torch.Tensor, remedy: str) -> np.ndarray:
    """A tensor's values, also within torch.func.grad. vmap hides them, and the user must then give the `remedy`."""
    if torch.compiler.is_compiling():
        return torch.compiler.disable(values_of)(tensor, remedy)
    plain = torch.func.debug_unwrap(tensor.detach())
    if plain.ndim != tensor.ndim:
        raise OpmixError(f"Under torch.vmap the model cannot look at the values of a history. Give {remedy}.")
    with torch._C._DisableFuncTorch():
        return plain.to("cpu", torch.promote_types(plain.dtype, torch.float32)).numpy()


def can_read_values() -> bool:
    """Whether tensors have values for Python to look at, which they lack under torch.compile and torch.func."""
    return not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())


@contextmanager
def without_reads() -> Iterator[None]:
    """Within the block, models do all the work that they would skip after a look at the device's values.

    Their results are the same. A CUDA graph needs this, since the host can read nothing while one is captured.
    """
    global _blocks_without_reads
    _blocks_without_reads += 1
    try:
        yield
    finally:
        _blocks_without_reads -= 1


def may_read(values: torch.Tensor) -> bool:
    """Whether Python may look at a tensor in order to skip work."""
    return can_read_values() and not (_blocks_without_reads or values.is_meta)


def may_hold(condition: torch.Tensor) -> bool:
    """False if the condition is known to hold nowhere."""
    return not may_read(condition) or bool(condition.any())

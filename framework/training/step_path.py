"""A way to run a step."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from framework.kernels.calling import without_kernels


@dataclass(frozen=True)
class StepPath:
    """How a step runs. All paths take the same step, to rounding."""

    kernels: bool = True  # opmix's own, in place of torch's operations
    graphs: bool = False
    recomputed: tuple[str, ...] = ()  # the families whose frames the backward pass runs again

    def taken(self) -> AbstractContextManager[Any]:
        """A block in which models use this path's operations."""
        return nullcontext() if self.kernels else without_kernels()

    def __str__(self) -> str:
        operations = "opmix's kernels" if self.kernels else "torch's operations"
        return f"{operations} in CUDA graphs" if self.graphs else operations

"""The arrays that the corpus's solvers compute with. Their code is the same for NumPy's and for torch's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

Array = Any  # NumPy's or torch's


@dataclass(frozen=True)
class Arrays:
    """Makes the arrays of one device.

    A CPU takes NumPy's in single precision, whose small operations cost a fraction of torch's. Any other device takes
    torch's in double precision. TF32 never applies to that, and the rounding by which a GPU's kernels differ from one
    size of batch to another stays far below what the float32 results can show.
    """

    device: torch.device

    @property
    def is_host(self) -> bool:
        """Whether the device is the CPU."""
        return self.device.type == "cpu"

    def put(self, values: np.ndarray) -> Array:
        """Values from the host, which are first rounded to single precision. Integers and flags keep their type."""
        values = np.ascontiguousarray(values, {"f": np.float32, "c": np.complex64}.get(values.dtype.kind))
        if self.is_host:
            return values
        tensor = torch.from_numpy(values).to(self.device)
        return tensor.to(torch.promote_types(tensor.dtype, torch.float64)) if values.dtype.kind in "fc" else tensor

    def get(self, values: Array) -> np.ndarray:
        """Real values on the host, in single precision. This waits for the device."""
        return values if self.is_host else values.float().cpu().numpy()

    def empty(self, *shape: int) -> Array:
        """A real array that is yet to be filled."""
        if self.is_host:
            return np.empty(shape, np.float32)
        return torch.empty(shape, dtype=torch.float64, device=self.device)


HOST = Arrays(torch.device("cpu"))


def library(values: Array) -> Any:
    """NumPy or torch, whichever has the functions for these values."""
    return torch if isinstance(values, torch.Tensor) else np


def summed(values: Array, axis: int) -> Array:
    """The sum along an axis. Most equations have one field or one axis of space, and that takes no work."""
    return values.squeeze(axis) if values.shape[axis] == 1 else values.sum(axis)


def as_pairs(values: Array) -> Array:
    """Complex values as real ones, with each real and imaginary part side by side on the last axis."""
    if isinstance(values, torch.Tensor):
        return torch.view_as_real(values).flatten(-2)
    return np.ascontiguousarray(values).view(np.float32 if values.itemsize == 8 else np.float64)


def as_complex(pairs: Array) -> Array:
    """The inverse of `as_pairs`, for contiguous values."""
    if isinstance(pairs, torch.Tensor):
        return torch.view_as_complex(pairs.unflatten(-1, (-1, 2)))
    return pairs.view(np.complex64 if pairs.itemsize == 4 else np.complex128)

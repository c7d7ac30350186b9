"""Chunked arrays of Zarr and HDF5, in which a chunk that was never written reads as the array's fill value."""

import math
from dataclasses import replace

import numpy as np

from data_tools.importers.containers.archive import Chunks, Stored, unpack

_HUGE = 1e20


def unpacked_with_fill(array: Stored, fill: complex, shape: tuple[int, ...], written: int) -> Stored:
    """Unpack an array of which so many chunks of this `shape` are `written`. The others read as `fill`.

    A fill that no one would take for a value marks missing ones. Zero may well be a value.
    """
    is_whole = written >= math.prod(-(-size // step) for size, step in zip(array.shape, shape, strict=True))
    if array.dtype.kind in "iuf" and (_is_mark(fill.real, array.dtype) or (np.isnan(fill) and not is_whole)):
        array = replace(array, attrs={"_FillValue": fill, **array.attrs})
    if is_whole:
        return unpack(array)
    blank = unpack(replace(Stored.of(np.full(1, fill, array.dtype)), attrs=array.attrs)).whole()[0]
    return replace(unpack(array), chunks=Chunks(shape, written, blank))


def _is_mark(fill: float, dtype: np.dtype[np.generic]) -> bool:
    """Whether a number is one of those that usually stand for no value, such as −9999 or the largest of its type."""
    if (
        dtype.kind in "iu"
        and fill
        and dtype.itemsize > 1
        and fill in (np.iinfo(dtype.str).min, np.iinfo(dtype.str).max)
    ):
        return True
    return abs(float(fill)) >= 0.99 * _HUGE or fill == -32767 or f"{abs(fill):.3f}".startswith("999")

"""MATLAB files, with the axes in MATLAB's own order."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_tools.importers.containers.archive import Archive, Key, Stored, is_numeric

_NOT_NUMBERS = ("char", "cell", "string", "function_handle")


def of_hdf5(archive: Archive) -> Archive:
    """Version 7.3, in which HDF5 shows every axis reversed."""
    arrays = {
        name: array.transposed()
        for name, array in archive.arrays.items()
        if not name.startswith("#") and array.attrs.get("MATLAB_class") not in _NOT_NUMBERS
        if "MATLAB_empty" not in array.attrs
    }
    return Archive("MATLAB v7.3", arrays)


def open_matlab(path: Path) -> Archive:
    """Version 5. SciPy reads a variable only whole, so just one file's are kept in memory."""
    identity = (path, path.stat().st_mtime_ns)

    def read(name: str, key: Key) -> np.ndarray:
        return np.array(_variables(*identity)[name][key])

    arrays = {
        name: replace(Stored.of(values), read=functools.partial(read, name))
        for name, values in _variables(*identity).items()
    }
    return Archive("MATLAB v5", arrays)


@functools.lru_cache(maxsize=1)
def _variables(path: Path, modified: int) -> dict[str, np.ndarray]:
    from scipy.io import loadmat

    _variables.cache_clear()
    arrays, waiting = {}, [item for item in loadmat(path, appendmat=False).items() if not item[0].startswith("__")]
    for name, value in waiting:
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:  # a struct
            waiting += [(f"{name}/{member}", value[member].item()) for member in value.dtype.names]
        elif isinstance(value, np.ndarray) and is_numeric(value.dtype) and value.size:
            arrays[name] = value
    return arrays

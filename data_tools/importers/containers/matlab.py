"""MATLAB files, with the axes in MATLAB's own order."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_tools.importers.containers.archive import Archive, Key, Stored, is_numeric

_NOT_NUMBERS = ("char", "cell", "string", "function_handle")


def from_hdf5(archive: Archive) -> Archive:
    """The variables of a file of version 7.3, from its HDF5 view, which shows every axis reversed."""
    used = {name: a for name, a in archive.arrays.items() if not name.startswith("#") and "MATLAB_empty" not in a.attrs}
    numeric = [name for name, array in used.items() if array.attrs.get("MATLAB_class") not in _NOT_NUMBERS]
    return Archive("MATLAB v7.3", {name: used[name].transposed() for name in numeric})


def open_matlab(path: Path) -> Archive:
    """Index a file of version 5. SciPy reads a variable only whole, so just one file's are kept in memory."""
    identity = (path, path.stat().st_mtime_ns)

    def read(name: str, key: Key) -> np.ndarray:
        return np.array(_variables(*identity)[name][key])

    variables = _variables(*identity).items()
    arrays = {name: replace(Stored.of(values), read=functools.partial(read, name)) for name, values in variables}
    return Archive("MATLAB v5", arrays)


@functools.lru_cache(maxsize=1)
def _variables(path: Path, modified: int) -> dict[str, np.ndarray]:
    """The numeric arrays of a file, with a struct's members as STRUCT/MEMBER. `modified` only keys the cache."""
    from scipy.io import loadmat

    _variables.cache_clear()  # to free the last file's arrays before this one's are read
    arrays = {}
    waiting = [(name, value) for name, value in loadmat(path, appendmat=False).items() if not name.startswith("__")]
    for name, value in waiting:
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:  # a struct
            waiting += [(f"{name}/{member}", value[member].item()) for member in value.dtype.names]
        elif isinstance(value, np.ndarray) and is_numeric(value.dtype) and value.size:
            arrays[name] = value
    return arrays

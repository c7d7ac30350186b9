"""NetCDF 3 and 4, through netCDF4, which unpacks the values and masks the missing ones."""

import functools
import math
import warnings
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Key, Stored, is_numeric


def open_netcdf(path: Path) -> Archive:
    archive = Archive("NetCDF", {})

    def visit(group: Any, prefix: str) -> None:
        archive.attrs[prefix.rstrip("/")] = vars(group)
        for name, variable in group.variables.items():
            if is_numeric(variable.datatype) and variable.size:
                attrs, read = vars(variable), functools.partial(_read, path, prefix + name)
                dtype = _read_type(variable)
                archive.arrays[prefix + name] = Stored(variable.shape, dtype, read, attrs, variable.dimensions, 0, True)
        for name, inner in group.groups.items():
            visit(inner, f"{prefix}{name}/")

    with netCDF4.Dataset(path.resolve()) as file:
        if file.data_model.startswith("NETCDF3"):
            _require_whole(path, file)
        visit(file, "")
        archive.attrs[""] = {**archive.root, "unlimited": [n for n, d in file.dimensions.items() if d.isunlimited()]}
    return archive


def _read_type(variable: Any) -> np.dtype[Any]:
    return np.dtype(np.float32 if variable.dtype.str[1:] == "f4" else np.float64)


def _read(path: Path, name: str, key: Key) -> np.ndarray:
    # The library warns of fill values that do not fit a packed type, and rightly ignores them.
    with netCDF4.Dataset(path.resolve()) as file, warnings.catch_warnings(action="ignore"):
        return np.ma.filled(np.ma.asarray(file[name][key or ...]).astype(_read_type(file[name])), np.nan)


def _require_whole(path: Path, file: Any) -> None:
    """The library reads zeros past the end of a NetCDF-3 file."""

    def padded(size: int) -> int:
        return size + -size % 4

    def named(name: str) -> int:
        return 4 + padded(len(name.encode()))

    def attributes(item: Any) -> int:
        sizes = {
            name: len(v.encode()) if isinstance(v, str) else np.asarray(v).nbytes for name, v in vars(item).items()
        }
        return 8 + sum(named(name) + 8 + padded(size) for name, size in sizes.items())

    variables = file.variables.values()
    header = 24 + attributes(file) + sum(named(name) + 4 for name in file.dimensions)
    header += sum(named(variable.name) + 16 + 4 * variable.ndim + attributes(variable) for variable in variables)
    needed = header + sum(math.prod(variable.shape) * variable.dtype.itemsize for variable in variables)
    if path.stat().st_size < needed:
        raise OpmixError(f"{path} is cut short: its header promises {needed} bytes, and it has {path.stat().st_size}.")

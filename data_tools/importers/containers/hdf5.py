"""HDF5 through h5py; and NetCDF 3 and 4 through netCDF4, which unpacks the values and masks the missing ones."""

import contextlib
import functools
import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Key, Stored, is_numeric, require_size, unpack
from data_tools.importers.containers.chunks import unpacked_with_fill
from data_tools.importers.text import decoded

_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")
_MOST_COMPONENTS = 3
_MOST_KEPT = 2**13  # values of a coordinate
_NOT_NUMBERS = ("char", "cell", "string", "function_handle")  # classes of MATLAB


def open_hdf5(path: Path, head: bytes) -> Archive:
    """Index the numeric datasets and all the groups of an HDF5 file, which starts with `head`.

    The files of MATLAB and of NetCDF 4 are HDF5 too, and are read as their own tools read them.
    """
    archive = Archive("HDF5", {})

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.external:
            raise OpmixError(f"{path}: {name} takes its bytes from another file, {node.external[0][0]}. It is refused.")
        if is_netcdf:
            return
        if isinstance(node, h5py.Group):
            archive.attrs[name] = _attributes(node)
        elif isinstance(node, h5py.Dataset) and node.size and is_numeric(dtype := _dtype(node.dtype)):
            read = functools.partial(_read, path, name)
            archive.arrays[name] = _unpacked(
                node, Stored(node.shape, dtype, read, _attributes(node), _dimensions(node))
            )
        elif isinstance(node, h5py.Dataset) and node.size:
            archive.add_other(name, node.shape if node.is_scale else (), lambda: node[()])

    with h5py.File(path, "r", locking=False) as file:
        is_netcdf = "_NCProperties" in file.attrs
        visit("", file)
        file.visititems(visit)
    attributes = {name for array in archive.arrays.values() for name in array.attrs}
    if head.startswith(b"MATLAB") or "MATLAB_class" in attributes:
        return _as_matlab(archive)
    return open_netcdf(path) if is_netcdf or "_Netcdf4Dimid" in attributes else archive


def _unpacked(node: Any, array: Stored) -> Stored:
    """A dataset's array, with what HDF5 knows of the parts that were never written."""
    if array.ndim < 2 or node.dtype.names or node.is_virtual:
        return unpack(array)
    written = node.id.get_num_chunks() if node.chunks else int(node.id.get_storage_size() > 0)
    return unpacked_with_fill(array, node.fillvalue, node.chunks or node.shape, written)


def _as_matlab(archive: Archive) -> Archive:
    """The variables of a MATLAB file of version 7.3, from its HDF5 view, which shows every axis reversed."""
    used = {name: a for name, a in archive.arrays.items() if not name.startswith("#") and "MATLAB_empty" not in a.attrs}
    numeric = [name for name, array in used.items() if array.attrs.get("MATLAB_class") not in _NOT_NUMBERS]
    others = [name for name in (*used, *archive.not_numbers) if name not in numeric and not name.startswith("#")]
    arrays = {name: replace(used[name].transposed(), chunks=None) for name in numeric}
    return Archive("MATLAB v7.3", arrays, not_numbers=others)


def _read(path: Path, name: str, key: Key) -> np.ndarray:
    with h5py.File(path, "r", locking=False) as file:
        values = np.asarray(file[name][key])
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


def _dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which values are read. MATLAB stores a complex number as a record of two reals."""
    return np.result_type(stored["real"], np.complex64) if stored.names == ("real", "imag") else stored


def _dimensions(node: Any) -> tuple[str, ...] | None:
    """The names of a dataset's axes, from its dimension scales or labels; None if too many lack one."""
    if node.is_scale:
        return (node.name.rpartition("/")[2],) if node.ndim == 1 else None
    if "DIMENSION_LIST" not in node.attrs and "DIMENSION_LABELS" not in node.attrs:
        return None
    names = [axis[0].name.rpartition("/")[2] if len(axis) else axis.label for axis in node.dims]
    nameless = [at for at, name in enumerate(names) if not name]
    # Dedalus names every axis but those of a vector's or a tensor's components.
    if len(nameless) > 2 or 0 in nameless or any(node.shape[at] > _MOST_COMPONENTS for at in nameless):
        return None
    for count, at in enumerate(nameless, 1):
        names[at] = f"component_{count}"
    return tuple(names)


def _attributes(node: Any) -> dict[str, Any]:
    attributes = {}
    for name in node.attrs:
        if name not in _LINKS:
            with contextlib.suppress(OSError, TypeError):  # of a type that h5py cannot read
                attributes[name] = _plain(node.attrs[name])
    return attributes


def _plain(value: Any) -> Any:
    """An attribute's value, with bytes as text and arrays of text as lists."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
        return [_plain(element) for element in value.ravel().tolist()]
    return decoded(value) if isinstance(value, bytes) else value


def open_netcdf(path: Path) -> Archive:
    """Index the numeric variables of a NetCDF file. The root attribute "unlimited" lists such dimensions."""
    import netCDF4  # which plain HDF5 does not need

    archive = Archive("NetCDF", {})

    def visit(group: Any, prefix: str) -> None:
        archive.attrs[prefix.rstrip("/")] = vars(group)
        for name, variable in group.variables.items():
            if is_numeric(variable.datatype) and variable.size:
                read = functools.partial(_read_variable, path, prefix + name)
                array = Stored(variable.shape, _read_type(variable), read, vars(variable), variable.dimensions)
                is_whole = variable.dtype.kind in "iu" and not {"scale_factor", "add_offset"} & vars(variable).keys()
                if variable.dimensions in ((), (name,)) and array.size <= _MOST_KEPT:  # read often, and slow to open
                    array = replace(array, read=functools.partial(_copied, _values(variable, ())))
                if is_whole and array.ndim < 2 and array.units.startswith("nanosecond"):  # which float64 would round
                    array = _exactly(array, variable[...])
                archive.arrays[prefix + name] = replace(array, marks_missing=True, holds_integers=is_whole)
            elif not is_numeric(variable.datatype):
                is_characters = variable.dtype == "S1"
                rows = variable.dimensions[:-1] if is_characters else variable.dimensions
                shape = (variable.shape[: len(rows)] or (1,)) if variable.size else ()
                archive.add_other(prefix + name, shape, functools.partial(variable.__getitem__, ...), "".join(rows))
        for name, inner in group.groups.items():
            visit(inner, f"{prefix}{name}/")

    with netCDF4.Dataset(path.resolve()) as file:
        if file.data_model.startswith("NETCDF3"):
            _require_whole(path, file)
        visit(file, "")
        archive.attrs[""] = {**archive.root, "unlimited": [n for n, d in file.dimensions.items() if d.isunlimited()]}
    return archive


def _exactly(array: Stored, integers: np.ndarray) -> Stored:
    """The array as the integers that its file holds, unless some are missing."""
    return array if np.ma.is_masked(integers) else replace(array, dtype=integers.dtype, read=Stored.of(integers).read)


def _read_type(variable: Any) -> np.dtype[Any]:
    return np.dtype(np.float32 if variable.dtype.str[1:] == "f4" else np.float64)


def _read_variable(path: Path, name: str, key: Key) -> np.ndarray:
    import netCDF4

    with netCDF4.Dataset(path.resolve()) as file:
        return _values(file[name], key)


def _values(variable: Any, key: Key) -> np.ndarray:
    # The library warns of fill values that do not fit a packed type, and rightly ignores them.
    with warnings.catch_warnings(action="ignore"):
        return np.ma.filled(np.ma.asarray(variable[key or ...]).astype(_read_type(variable)), np.nan)


def _copied(values: np.ndarray, key: Key) -> np.ndarray:
    return np.array(values[key])


def _require_whole(path: Path, file: Any) -> None:
    """Refuse a NetCDF-3 file that is cut short, since the library reads zeros past its end."""

    def padded(size: int) -> int:
        return size + -size % 4

    def name_bytes(name: str) -> int:
        return 4 + padded(len(name.encode()))

    def attribute_bytes(owner: Any) -> int:
        sizes = [len(v.encode()) if isinstance(v, str) else np.asarray(v).nbytes for v in vars(owner).values()]
        return 8 + sum(map(name_bytes, vars(owner))) + sum(8 + padded(size) for size in sizes)

    variables = file.variables.values()
    header = 24 + attribute_bytes(file) + sum(name_bytes(name) + 4 for name in file.dimensions)
    header += sum(name_bytes(one.name) + 16 + 4 * one.ndim + attribute_bytes(one) for one in variables)
    needed = header + sum(math.prod(variable.shape) * variable.dtype.itemsize for variable in variables)
    require_size(path, needed, path.stat().st_size)

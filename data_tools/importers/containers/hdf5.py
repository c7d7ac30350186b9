"""Any HDF5 file, through h5py."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Key, Stored, is_numeric, unpack

_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")
_MOST_COMPONENTS = 3


def open_hdf5(path: Path) -> Archive:
    """Index the numeric datasets and all the groups of an HDF5 file."""
    archive = Archive("HDF5", {})

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Group):
            archive.attrs[name] = _attributes(node)
        elif isinstance(node, h5py.Dataset) and node.size and is_numeric(dtype := _dtype(node.dtype)):
            if node.external:
                other = node.external[0][0]
                raise OpmixError(f"{path}: {name} takes its bytes from another file, {other}. It is refused.")
            read = functools.partial(_read, path, name)
            archive.arrays[name] = unpack(Stored(node.shape, dtype, read, _attributes(node), _dimensions(node)))
        elif isinstance(node, h5py.Dataset) and node.size:
            archive.not_numbers.append(name)

    with h5py.File(path, "r", locking=False) as file:
        visit("", file)
        file.visititems(visit)
    return archive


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
    return value.decode(errors="replace") if isinstance(value, bytes) else value

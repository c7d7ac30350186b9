"""Any HDF5 file, through h5py."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Key, Stored, is_numeric, unpacked

_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")


def open_hdf5(path: Path) -> Archive:
    archive = Archive("HDF5", {})

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Group):
            archive.attrs[name] = _attributes(item)
        elif isinstance(item, h5py.Dataset) and item.size and is_numeric(dtype := _dtype(item.dtype)):
            if item.external:
                raise OpmixError(
                    f"{path}: {name} takes its bytes from another file, {item.external[0][0]}. It is refused."
                )
            read = functools.partial(_read, path, name)
            archive.arrays[name] = unpacked(Stored(item.shape, dtype, read, _attributes(item), _dimensions(item)))

    with h5py.File(path, "r", locking=False) as file:
        visit("", file)
        file.visititems(visit)
    return archive


def _read(path: Path, name: str, key: Key) -> np.ndarray:
    with h5py.File(path, "r", locking=False) as file:
        values = np.asarray(file[name][key])
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


def _dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(stored["real"], np.complex64) if stored.names == ("real", "imag") else stored


def _dimensions(item: Any) -> tuple[str, ...] | None:
    if item.is_scale:
        return (item.name.rpartition("/")[2],) if item.ndim == 1 else None
    if "DIMENSION_LIST" not in item.attrs and "DIMENSION_LABELS" not in item.attrs:
        return None
    names = tuple(axis[0].name.rpartition("/")[2] if len(axis) else axis.label for axis in item.dims)
    return names if all(names) else None


def _attributes(item: Any) -> Mapping[str, Any]:
    attributes = {}
    for name in item.attrs:
        if name not in _LINKS:
            try:
                attributes[name] = _plain(item.attrs[name])
            except (OSError, TypeError):
                continue  # of a type that h5py cannot read
    return attributes


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
        return [_plain(item) for item in value.ravel().tolist()]
    return value.decode(errors="replace") if isinstance(value, bytes) else value

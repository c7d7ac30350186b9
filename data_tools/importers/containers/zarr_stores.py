"""Zarr folders, versions 2 and 3."""

import base64
import functools
import struct
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Key, Stored, is_numeric, unpacked

_MARKERS = (".zgroup", ".zarray", "zarr.json")


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in _MARKERS)


def open_zarr(path: Path) -> Archive:
    import zarr

    root, archive = zarr.open(path, mode="r"), Archive("Zarr", {})
    members = [("", root), *root.members(max_depth=None)] if isinstance(root, zarr.Group) else [(path.stem, root)]
    for name, item in sorted(members, key=lambda member: member[0]):
        attrs: dict[str, Any] = dict(item.attrs)
        if isinstance(item, zarr.Group):
            archive.attrs[name] = attrs
        elif is_numeric(item.dtype) and item.size:
            layout = item.metadata.to_dict()
            if "pickle" in repr([layout.get(key) for key in ("filters", "compressor", "codecs")]).lower():
                raise OpmixError(f"{path}: {name} is stored as pickles. They could run code, so it is refused.")
            names = attrs.get("_ARRAY_DIMENSIONS") or layout.get("dimension_names")
            # xarray keeps _FillValue as the array's own in version 2, and as base64 in version 3.
            if "_ARRAY_DIMENSIONS" in attrs and layout["fill_value"] is not None:
                attrs.setdefault("_FillValue", item.fill_value)
            elif isinstance(attrs.get("_FillValue"), str):
                attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(attrs["_FillValue"]))[0]
            dimensions = tuple(names) if isinstance(names, list | tuple) and all(names) else None
            archive.arrays[name] = unpacked(
                Stored(item.shape, item.dtype, functools.partial(_read, item), attrs, dimensions)
            )
    return archive


def _read(array: Any, key: Key) -> np.ndarray:
    return np.asarray(array[key])

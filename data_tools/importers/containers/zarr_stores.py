"""Zarr folders, versions 2 and 3."""

import base64
import functools
import json
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Stored, is_numeric, unpack
from data_tools.importers.containers.numpy_dates import counted, is_datetime

_MARKERS = (".zgroup", ".zarray", "zarr.json")


def is_zarr(path: Path) -> bool:
    """Whether this folder is a Zarr group or array."""
    return any((path / marker).is_file() for marker in _MARKERS)


def open_zarr(path: Path) -> Archive:
    """Index the numeric arrays and the groups of a Zarr folder. Pickled values are refused."""
    import zarr

    for layout_file in (file for name in (".zarray", ".zmetadata", "zarr.json") for file in path.rglob(name)):
        if _names_pickle(json.loads(layout_file.read_bytes())):
            raise OpmixError(f"{layout_file} says that the values are pickles. They could run code, so it is refused.")
    root = zarr.open(path, mode="r")
    archive = Archive("Zarr", {})
    members = [("", root), *root.members(max_depth=None)] if isinstance(root, zarr.Group) else [(path.stem, root)]
    for name, node in sorted(members, key=lambda member: member[0]):
        attrs: dict[str, Any] = dict(node.attrs)
        if isinstance(node, zarr.Group):
            archive.attrs[name] = attrs
        elif is_datetime(node.dtype) and node.size:
            dates = counted(np.asarray(node[...]))
            archive.arrays[name] = replace(dates, attrs={**attrs, **dates.attrs}, dimensions=_dimensions(node))
        elif is_numeric(node.dtype) and node.size:
            layout = node.metadata.to_dict()
            # xarray keeps _FillValue as the array's own in version 2, and as base64 in version 3.
            # A zero there is only Zarr's default for chunks that were never written.
            if "_ARRAY_DIMENSIONS" in attrs and layout["fill_value"] is not None and node.fill_value != 0:
                attrs.setdefault("_FillValue", node.fill_value)
            elif isinstance(attrs.get("_FillValue"), str):
                attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(attrs["_FillValue"]))[0]
            dimensions = _dimensions(node)
            archive.arrays[name] = unpack(replace(Stored.of(node), attrs=attrs, dimensions=dimensions, outermost=0))
        elif node.size:
            archive.add_other(name, node.shape if node.ndim == 1 else (), functools.partial(node.__getitem__, ...))
    return archive


def _dimensions(node: Any) -> tuple[str, ...] | None:
    """The names of an array's axes, if each has one."""
    names = node.attrs.get("_ARRAY_DIMENSIONS") or getattr(node.metadata, "dimension_names", None)
    return tuple(names) if isinstance(names, list | tuple) and names and all(names) else None


def _names_pickle(layout: Any) -> bool:
    if isinstance(layout, dict):
        is_pickle = any("pickle" in str(layout.get(key)).lower() for key in ("id", "name"))
        return is_pickle or _names_pickle(list(layout.values()))
    return isinstance(layout, list) and any(map(_names_pickle, layout))

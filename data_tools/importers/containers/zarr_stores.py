"""Zarr folders, versions 2 and 3."""

import base64
import functools
import json
import os
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Stored, is_numeric
from data_tools.importers.containers.chunks import unpacked_with_fill
from data_tools.importers.containers.numpy_dates import counted, is_datetime

_MARKERS = (".zgroup", ".zarray", "zarr.json")
_METADATA = (*_MARKERS, ".zattrs")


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
        elif not (path / node.path).is_dir():  # only the consolidated metadata have it
            archive.absent.append(name)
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
            array = replace(Stored.of(node), attrs=attrs, dimensions=_dimensions(node), outermost=0)
            chunks = node.shards or node.chunks
            archive.arrays[name] = unpacked_with_fill(array, node.fill_value or 0, chunks, _chunks_in(path / node.path))
        elif node.size:
            archive.add_other(name, node.shape if node.ndim == 1 else (), functools.partial(node.__getitem__, ...))
    return archive


def _chunks_in(folder: Path) -> int:
    """The number of files that hold an array's values."""
    return sum(name not in _METADATA for _, _, names in os.walk(folder, followlinks=True) for name in names)


def _dimensions(node: Any) -> tuple[str, ...] | None:
    """The names of an array's axes, if each has one."""
    names = node.attrs.get("_ARRAY_DIMENSIONS") or getattr(node.metadata, "dimension_names", None)
    return tuple(names) if isinstance(names, list | tuple) and names and all(names) else None


def _names_pickle(layout: Any) -> bool:
    if isinstance(layout, dict):
        is_pickle = any("pickle" in str(layout.get(key)).lower() for key in ("id", "name"))
        return is_pickle or _names_pickle(list(layout.values()))
    return isinstance(layout, list) and any(map(_names_pickle, layout))

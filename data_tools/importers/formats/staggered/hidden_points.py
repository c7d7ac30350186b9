"""The points that a model's file marks as no data: land, dry cells, and ghost points."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from data_tools.importers.containers.archive import Archive, Key, Stored
from data_tools.importers.formats.cf import coordinate, sized
from data_tools.importers.formats.staggered.places import Place, dimensions_of, gridded

_GHOSTS = re.compile(r"(n_?|num_)?(ghost|guard|halo)s?(_?(cells|points|zones|width|size))?", re.IGNORECASE)
_TOPOLOGY = re.compile(r"Periodic|Bounded|Flat|\w*Connected")


def masked(array: Stored, name: str, mask: Stored, vertical: str | None, value: float = np.nan) -> Stored | None:
    """A view of an array with `value` where the mask of this name shows no water. None if the mask does not fit.

    An array that lacks the `vertical` dimension has water where any level has.
    """
    assert array.dimensions
    own = dict(sized(array))
    shared = [dimension for dimension, size in sized(mask) if own.get(dimension) == size]
    others = [dimension for dimension, size in sized(mask) if dimension not in shared and size > 1]
    if len(shared) < 2 or (others and (others != [vertical] or vertical in own)):
        return None
    places = [array.dimensions.index(dimension) for dimension in shared]
    lacking = tuple(at for at in range(array.ndim) if at not in places)
    dtype = np.result_type(array.dtype, np.float32)

    def read(key: Key) -> np.ndarray:
        spans = {dimension: key[at] for dimension, at in zip(shared, places, strict=True)}
        marks = np.nan_to_num(mask.read(tuple(spans.get(dimension, slice(None)) for dimension, _ in sized(mask))))
        is_water = marks == 0 if name.endswith("_nodes_ccc") else marks != 0  # Oceananigans marks the solid
        is_water = is_water.any(tuple(at for at, (dimension, _) in enumerate(sized(mask)) if dimension not in spans))
        is_water = np.expand_dims(is_water.transpose(np.argsort(places)), lacking)
        return np.where(is_water, array.read(key).astype(dtype, copy=False), value)

    return replace(array, dtype=dtype, read=read, marks_missing=True, holds_integers=False)


def marked_ghosts(archive: Archive, places: Mapping[str, Place]) -> dict[str, tuple[int, int]]:
    """How many ghost points the file says that each dimension has, at its start and at its end."""
    ghosts = {}
    for dimension in dimensions_of(gridded(archive)):
        values = coordinate(archive, dimension)
        for name, value in values.attrs.items() if values else ():
            if _GHOSTS.fullmatch(name) and (counts := np.ravel(value)).dtype.kind in "iu":
                ghosts[dimension] = int(counts[0]), int(counts[-1])
    starts, ends = (np.ravel(archive.root.get(f"DOMAIN_halo_size_{end}", ())).tolist() for end in ("start", "end"))
    by_axis = {axis: (start, end) for axis, start, end in zip("xy", starts, ends, strict=False)}
    sizes = dimensions_of(archive.arrays)
    for dimension, (axis, side) in places.items():
        cells, halo, _ = oceananigans_axes(archive).get(_letter(axis), (0, 0, ""))
        if sizes[dimension] - cells - 2 * halo in (0, abs(side)):
            ghosts[dimension] = halo, halo
        elif axis in by_axis:
            ghosts[dimension] = by_axis[axis]
    return {name: ends for name, ends in ghosts.items() if min(ends) >= 0 and 0 < sum(ends) < sizes[name]}


def hints_of_ghosts(archive: Archive) -> list[str]:
    """The file's own attributes that speak of ghost points, without saying which of its points those are."""
    names = [name for name in archive.root if _GHOSTS.fullmatch(name) or name == "output_includes_halos"]
    return [name for name in names if str(archive.root[name]) != "0" and gridded(archive)]


def stated_period(archive: Archive, axis: str, size: int) -> bool:
    """Whether the file says that an axis with so many centres, and no ghost points, is periodic."""
    cells, _, topology = oceananigans_axes(archive).get(_letter(axis), (0, 0, ""))
    return (cells, topology) == (size, "Periodic")


def _letter(axis: str) -> str:
    return {"longitude": "x", "latitude": "y"}.get(axis, axis)


def oceananigans_axes(archive: Archive) -> dict[str, tuple[int, int, str]]:
    """The cells, the width of the halo and the topology of each axis, from the group that describes the grid."""
    for attrs in (attrs for group, attrs in archive.attrs.items() if "grid_reconstruction" in group):
        if {"Nx", "Hx", "TX"} <= attrs.keys():
            return {a: (int(attrs[f"N{a}"]), int(attrs[f"H{a}"]), str(attrs[f"T{a.upper()}"])) for a in "xyz"}
        if {"size", "halo", "topology"} <= attrs.keys():
            topologies = dict(zip("xyz", _TOPOLOGY.findall(str(attrs["topology"])), strict=False))
            cells, halos = (
                list(map(int, re.findall(r"\d+", str(np.ravel(attrs[key]).tolist())))) for key in ("size", "halo")
            )
            axes = [axis for axis, topology in topologies.items() if topology != "Flat" or len(cells) == 3]
            return {a: (n, halo, topologies[a]) for a, n, halo in zip(axes, cells, halos, strict=False)}
    return {}


def without_ghosts(archive: Archive, ghosts: Mapping[str, tuple[int, int]]) -> Archive:
    """The archive with the `ghosts` cut from every array, and with no attribute that counts them."""
    arrays = {}
    for name, array in archive.arrays.items():
        for axis, (dimension, size) in enumerate(sized(array)):
            if dimension in ghosts:
                attrs = {key: value for key, value in array.attrs.items() if not _GHOSTS.fullmatch(key)}
                array = replace(array.cut(axis, ghosts[dimension][0], size - ghosts[dimension][1]), attrs=attrs)
        arrays[name] = array
    root = {
        key: value for key, value in archive.root.items() if not key.startswith(("DOMAIN_halo", "output_includes_h"))
    }
    return replace(archive, arrays=arrays, attrs=archive.attrs | {"": root}) if ghosts else archive

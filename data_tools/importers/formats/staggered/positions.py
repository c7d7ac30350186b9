"""Where the points of a grid lie, if its file gives that in arrays of two dimensions or as a spacing."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from data_tools.importers.containers.archive import Archive, Stored
from data_tools.importers.formats.cf import GEOGRAPHIC, meaning_of, sized
from data_tools.importers.options import NOT_SPACE, POINT

_PLANE_POSITIONS = re.compile(r"[xy]_(rho|u|v|psi|vert)|[XY][CG]")
_SAMPLED = 32  # points along each axis, by which two grids are compared
_STRAIGHT = 0.02  # of a cell


class Curvilinear(NamedTuple):
    """The arrays of a grid's latitudes and longitudes, and the two dimensions of space that they have."""

    latitudes: str
    longitudes: str
    dimensions: tuple[str, ...]


class Coordinates(NamedTuple):
    """The positions along one axis, and what gave them."""

    meaning: str
    values: np.ndarray
    units: str
    source: str


def _gives(name: str, array: Stored, what: str) -> bool:
    short, units = GEOGRAPHIC[what]
    is_named = re.fullmatch(
        rf"(\w?|geo|\w+_)({short}g?|{what})(_([a-z]|rho|psi|vert|2d))?", name.rpartition("/")[2].lower()
    )
    is_marked = array.attrs.get("standard_name") == what or re.fullmatch(units, array.units.lower())
    return bool(is_named or is_marked) and not re.search(
        "bnds|bounds|vertices|^CL(AT|ONG)$", name
    )  # the last are WRF's rotated ones


def is_position(name: str, array: Stored) -> bool:
    """Whether an array says where points lie."""
    return bool(_PLANE_POSITIONS.fullmatch(name)) or any(_gives(name, array, what) for what in GEOGRAPHIC)


def curvilinear_grids(archive: Archive) -> list[Curvilinear]:
    """Each pair of latitudes and longitudes that vary along two axes of space."""
    grids = []
    large = {name: array for name, array in archive.arrays.items() if array.dimensions and len(array.long_axes) > 1}
    for name, array in large.items():
        if not _gives(name, array, "latitude"):
            continue
        others = [key for key, a in large.items() if a.dimensions == array.dimensions and _gives(key, a, "longitude")]
        space = [d for d, size in sized(array) if size > 1 and meaning_of(archive, d, size) not in (*NOT_SPACE, POINT)]
        if others and len(space) == 2:
            grids.append(Curvilinear(name, others[0], tuple(space)))
    return grids


def plane_of(array: Stored, dimensions: tuple[str, ...], entry: int = 0, is_thinned: bool = False) -> np.ndarray:
    """An array's values along two `dimensions`, in that order, at one entry of any others."""
    steps = {name: -(-size // _SAMPLED) if is_thinned else 1 for name, size in sized(array)}
    key = [slice(None, None, steps[d]) if d in dimensions else slice(entry % n, entry % n + 1) for d, n in sized(array)]
    places = [(array.dimensions or ()).index(name) for name in dimensions]
    values = np.moveaxis(array.read(tuple(key)), places, (0, 1))
    return values.reshape(values.shape[:2]).astype(float)


def unit_vectors(archive: Archive, grid: Curvilinear, dimensions: tuple[str, ...], entry: int = 0) -> np.ndarray:
    """Some of a grid's points, as (row, column, 3)."""
    north, east = (np.radians(plane_of(archive.arrays[name], dimensions, entry, is_thinned=True)) for name in grid[:2])
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)


def y_and_x(archive: Archive, grid: Curvilinear) -> tuple[str, ...]:
    """A grid's two dimensions, with the one along which the latitudes change more as the first."""
    latitudes = plane_of(archive.arrays[grid.latitudes], grid.dimensions, is_thinned=True)
    changes = [np.nansum(np.abs(np.diff(latitudes, axis=axis))) for axis in (0, 1)]
    return grid.dimensions[:: -1 if changes[1] > 2 * changes[0] else 1]


def straight_axes(archive: Archive, y: str, x: str, sizes: Mapping[str, int]) -> dict[str, Coordinates]:
    """The coordinates of the dimensions `y` and `x`, if the grid is rectilinear in some terms that the file gives."""
    if (y, x) == ("south_north", "west_east") or {y, x} & {"south_north_stag", "west_east_stag"}:
        spacings = {name: float(archive.root.get(key, 0)) for name, key in ((y, "DY"), (x, "DX"))}
        offsets = {name: np.arange(sizes[name]) + 0.5 * (not name.endswith("_stag")) for name in spacings}
        found = zip("yx", spacings.items(), strict=True)
        return {d: Coordinates(axis, step * offsets[d], "m", "DX and DY") for axis, (d, step) in found if step > 0}
    planes = {name: a for name, a in archive.arrays.items() if sorted(a.dimensions or ()) == sorted((y, x))}
    pairs = [(name.replace("x", "y").replace("X", "Y"), name) for name in planes if _PLANE_POSITIONS.fullmatch(name)]
    pairs += [grid[:2] for grid in curvilinear_grids(archive) if grid.dimensions in ((y, x), (x, y))]
    for names in (names for names in [*pairs, ("pn", "pm")] if len(set(names) & planes.keys()) == 2):
        rows, columns = plane_of(planes[names[0]], (y, x)), plane_of(planes[names[1]], (x, y))
        is_geographic = _gives(names[0], planes[names[0]], "latitude")
        if names == ("pn", "pm"):  # ROMS's inverse widths of the cells
            rows, columns = (np.cumsum(1 / inverse, axis=0) - 0.5 / inverse for inverse in (rows, columns))
        elif is_geographic:
            columns = np.unwrap(columns, period=360, axis=0)
        if _is_straight(rows) and _is_straight(columns):
            meanings = ("latitude", "longitude") if is_geographic else ("y", "x")
            units = "" if is_geographic else "m" if names == ("pn", "pm") else planes[names[0]].units
            found_axes = zip((y, x), meanings, (rows, columns), strict=True)
            return {
                d: Coordinates(meaning, values[:, 0], units, " and ".join(names)) for d, meaning, values in found_axes
            }
    return {}


def _is_straight(positions: np.ndarray) -> bool:
    """Whether positions rise or fall along their first axis, and are the same all along their second."""
    steps = np.diff(positions[:, 0]) * np.sign(positions[-1, 0] - positions[0, 0])
    return len(steps) > 0 and bool((steps > 0).all() and np.ptp(positions, axis=1).max() <= _STRAIGHT * steps.min())

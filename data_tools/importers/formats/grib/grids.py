"""Where the values of a GRIB message lie, in whatever order it scans them."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import eccodes
import numpy as np

from data_tools.importers.formats.grib.handles import get

REGULAR, PROJECTED, SCATTERED = ("latitude", "longitude"), ("y", "x"), ("values",)  # the dimensions of each kind
_SPECTRAL = ("sh", "rotated_sh", "stretched_sh", "stretched_rotated_sh")
# The types whose points ecCodes places as if they were scanned eastwards and northwards, whatever the message says.
_PLANES = ("lambert", "lambert_azimuthal_equal_area", "mercator", "polar_stereographic")
_PROJECTION = (
    *("LaDInDegrees", "LoVInDegrees", "Latin1InDegrees", "Latin2InDegrees", "orientationOfTheGridInDegrees"),
    *("standardParallelInDegrees", "centralLongitudeInDegrees", "DxInMetres", "DyInMetres", "DiInMetres", "DjInMetres"),
    *("latitudeOfSouthernPoleInDegrees", "longitudeOfSouthernPoleInDegrees", "angleOfRotationInDegrees"),
    *("iDirectionIncrementInDegrees", "jDirectionIncrementInDegrees"),
)
_ROUNDING = 1.1e-3  # degrees: GRIB 1 stores thousandths


@dataclass(frozen=True)
class Scanning:
    """The order in which a message lists the points of a rectangle."""

    westwards: bool = False
    northwards: bool = True
    by_columns: bool = False
    alternates: bool = False  # every other line runs backwards

    def arranged(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """A message's values as rows from south to north, each from west to east."""
        lines = values.reshape(shape[::-1] if self.by_columns else shape)
        if self.alternates:
            lines = lines.copy()
            lines[1::2] = lines[1::2, ::-1]
        return (lines.T if self.by_columns else lines)[:: 1 if self.northwards else -1, :: -1 if self.westwards else 1]


@dataclass(frozen=True, eq=False)
class Grid:
    """The points of some messages."""

    type: str  # as ecCodes calls it
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    scanning: Scanning | None = None  # of a rectangle
    # Along the axes of a regular grid, and else of each point. Empty where ecCodes cannot tell them.
    positions: dict[str, np.ndarray] = field(default_factory=dict)
    anchor: tuple[float, ...] = ()  # the latitude and longitude of one corner of a projected grid
    projection: tuple[float, ...] = ()
    identifier: str = ""  # of an unstructured grid

    @property
    def is_spectral(self) -> bool:
        """Whether the values are the coefficients of spherical harmonics."""
        return self.type in _SPECTRAL

    def arranged(self, values: np.ndarray) -> np.ndarray:
        """A message's values in the grid's shape, and in the order of its `positions`."""
        return self.scanning.arranged(values, self.shape) if self.scanning else values

    def __str__(self) -> str:
        size = f"{self.type} of {'×'.join(map(str, self.shape))} points"
        if self.anchor:
            return f"{size}, with a corner at latitude {self.anchor[0]:g} and longitude {self.anchor[1]:g}"
        spans = [f"{name} {values.min():g} to {values.max():g}" for name, values in self.positions.items()]
        return ", ".join(filter(None, [size, *spans, self.identifier]))


def grid_of(handle: Any) -> Grid:
    """The grid of a message."""
    kind = get(handle, "gridType", "")
    size = eccodes.codes_get_size(handle, "values")
    shape = (get(handle, "Ny", 0), get(handle, "Nx", 0))
    if kind in _SPECTRAL or kind == "unstructured_grid":
        return Grid(kind, SCATTERED, (size,), identifier=get(handle, "uuidOfHGrid", ""))
    if math.prod(shape) != size:
        return Grid(kind, SCATTERED, (size,), positions=_positions(handle))
    flags = ("iScansNegatively", "jScansPositively", "jPointsAreConsecutive", "alternativeRowScanning")
    scanning = Scanning(*(bool(get(handle, flag, 0)) for flag in flags))
    if kind in ("regular_ll", "regular_gg"):
        latitudes, longitudes = _on_rectangle(handle, scanning, shape).values()
        row = np.unwrap(longitudes[0], period=360)
        positions = {"latitude": latitudes[:, 0].copy(), "longitude": row - 360 * (row[-1] > 360 + _ROUNDING)}
        return Grid(kind, REGULAR, shape, scanning, positions)
    positions, anchor = _on_projection(handle, kind, scanning, shape)
    projection = tuple(get(handle, key, 0.0) % (360 if "Degrees" in key else math.inf) for key in _PROJECTION)
    return Grid(kind, PROJECTED, shape, scanning, positions, anchor, projection)


def _positions(handle: Any) -> dict[str, np.ndarray]:
    if not eccodes.codes_is_defined(handle, "latitudes"):
        return {}
    return {name: eccodes.codes_get_double_array(handle, f"{name}s") for name in REGULAR}


def _on_rectangle(handle: Any, scanning: Scanning, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The arranged positions of all points. ecCodes lists them as if no line ran backwards."""
    plain = Scanning(scanning.westwards, scanning.northwards, scanning.by_columns)
    return {name: plain.arranged(values, shape) for name, values in _positions(handle).items()}


def _on_projection(
    handle: Any, kind: str, scanning: Scanning, shape: tuple[int, ...]
) -> tuple[dict[str, np.ndarray], tuple[float, ...]]:
    """The positions of a projected grid, where they are known, and those of a corner that tells it from others."""
    if kind.startswith("rotated"):
        positions = _on_rectangle(handle, scanning, shape)
        return positions, tuple(values[-1, -1] for values in positions.values())
    if kind not in _PLANES:
        return {}, tuple(get(handle, f"{name}OfFirstGridPointInDegrees", 0.0) for name in REGULAR)
    eccodes.codes_set(handle, "scanningMode", 64)  # eastwards and northwards from the first point, by rows
    positions = _on_rectangle(handle, Scanning(), shape)
    # However it is scanned, that passes through the grid's north-eastern corner.
    corner = (-1 if scanning.northwards else 0, 0 if scanning.westwards else -1)
    return positions if corner == (-1, -1) else {}, tuple(values[corner] for values in positions.values())


@functools.lru_cache(64)
def order_onto(grid: Grid, reference: Grid) -> tuple[Any, ...] | None:
    """The index that puts a grid's arranged values in the order of another's; None if their points differ."""
    if (grid.dimensions, grid.shape, grid.identifier) != (reference.dimensions, reference.shape, reference.identifier):
        return None
    if grid is reference:
        return ()
    if grid.dimensions == PROJECTED:
        are_alike = grid.type == reference.type and np.allclose(grid.projection, reference.projection, 1e-3, _ROUNDING)
        return () if are_alike and _agree(np.array(grid.anchor), np.array(reference.anchor), 2 * _ROUNDING) else None
    if not (grid.positions and reference.positions):
        return () if grid.type == reference.type else None
    ours, theirs = (one.positions["longitude"] for one in (grid, reference))
    if not _agree(grid.positions["latitude"], reference.positions["latitude"]):
        return None
    if _agree(ours, theirs):
        return ()
    # A global grid may begin at another meridian.
    order = np.roll(np.arange(len(ours)), -np.argmin(_apart(ours, theirs[0])))
    return (..., order) if grid.dimensions == REGULAR and _agree(ours[order], theirs) else None


def _apart(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.abs((ours - theirs + 180) % 360 - 180)


def _agree(ours: np.ndarray, theirs: np.ndarray, tolerance: float = _ROUNDING) -> bool:
    return bool((_apart(ours, theirs) <= tolerance).all())

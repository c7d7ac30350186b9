"""Move the values on the faces of cells to their centres, as they are read."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from data_tools.geometry.boundaries import period_of
from data_tools.importers.containers.archive import Key, Stored
from data_tools.importers.options import MEANINGS, ImportOptions

_ROUNDING = 0.01  # of a cell
_HALFWAY = 0.2  # of a cell: how far stretching may take a centre from the middle
_JUDGED_ARRAYS = 4
_JUDGED_FRAMES = 3
_JUDGED_LINES = 32  # along each other axis
_OF_THE_FACES = ("coordinates", "location", "stagger", "mate")  # attributes that do not hold at the centres


class Points(NamedTuple):
    """The points of one dimension."""

    size: int
    coordinates: np.ndarray | None = None

    @property
    def are_placed(self) -> bool:
        """Whether they have coordinates that do more than count them."""
        values = self.coordinates
        return values is not None and not (
            np.array_equal(values, values[0] + np.arange(self.size)) and values[0] % 1 == 0
        )


class Stencil(NamedTuple):
    """For each centre, the numbers of its two faces. One that the file lacks is just out of range."""

    lower: np.ndarray
    upper: np.ndarray
    shares: np.ndarray  # of the upper face in the value at the centre
    faces: int  # their count

    @property
    def keeps_upper(self) -> bool:
        """Whether --staggered keep takes the upper faces, which it does if only of those each cell has one."""
        return bool(self.has(self.upper).all() and not self.has(self.lower).all())

    def has(self, numbers: np.ndarray) -> np.ndarray:
        """Whether the file has each of these faces."""
        return (numbers >= 0) & (numbers < self.faces)


def stencil_between(centres: Points, faces: Points, side: int) -> Stencil | None:
    """The stencil by coordinates, or else by counting from the faces' `side`. None if they do not fit."""
    if centres.coordinates is not None and faces.coordinates is not None:
        stencil = _by_coordinates(centres.coordinates.astype(float), faces.coordinates.astype(float))
        if stencil or (centres.are_placed and faces.are_placed):
            return stencil
    extra = faces.size - centres.size
    if not side or abs(extra) > 1:
        return None
    lower = np.arange(centres.size) - (extra < 0 or (extra == 0 and side > 0))
    return Stencil(lower, lower + 1, np.full(centres.size, 0.5), faces.size)


def coincide(one: Points, other: Points) -> bool:
    """Whether two dimensions have the same points, as far as their coordinates tell."""
    if one.size != other.size or one.coordinates is None or other.coordinates is None:
        return one.size == other.size
    return bool(np.abs(one.coordinates - other.coordinates).max() <= _ROUNDING * np.ptp(one.coordinates) / one.size)


def lies_halfway(centres: np.ndarray, faces: np.ndarray) -> bool:
    """Whether each of three or more centres lies about halfway between two faces."""
    stencil = _by_coordinates(centres.astype(float), faces.astype(float)) if len(centres) > 2 else None
    return stencil is not None and bool(np.abs(stencil.shares - 0.5).max() < _HALFWAY)


def _by_coordinates(centres: np.ndarray, faces: np.ndarray) -> Stencil | None:
    """The stencil, if the centres and the faces take turns."""
    rising = faces[:: 1 if faces[-1] > faces[0] else -1]
    upper = np.searchsorted(rising, centres)
    if not ((np.diff(rising) > 0).all() and (np.diff(np.sort(upper)) == 1).all()):
        return None
    shares = np.full(len(centres), 0.5)
    inside = (upper > 0) & (upper < len(faces))
    shares[inside] = (centres[inside] - rising[upper[inside] - 1]) / np.diff(rising)[upper[inside] - 1]
    if (np.abs(shares - 0.5) > 0.5 - _ROUNDING).any() or np.array_equal(centres, faces):
        return None
    shares[np.abs(shares - 0.5) < _ROUNDING] = 0.5
    if faces[-1] > faces[0]:
        return Stencil(upper - 1, upper, shares, len(faces))
    return Stencil(len(faces) - upper, len(faces) - 1 - upper, shares, len(faces))


@dataclass(eq=False)
class Seam:
    """Whether an axis wraps round, so that a cell at one end has a face at the other. It is judged on first use."""

    name: str  # of the axis, as --periodic gives it
    centres: Points
    arrays: Sequence[tuple[Stored, int]]  # that lie along the axis, each with its place among their axes
    options: ImportOptions
    is_stated: bool = False  # by the file, to be periodic

    @functools.cached_property
    def period(self) -> int | None:
        """After how many points the axis repeats; None if it does not."""
        if self.centres.size < 3:
            return None
        periodic = self.options.periodic
        is_stated = self.is_stated if periodic is None else self.name in {MEANINGS.get(n, n) for n in periodic}
        is_stated |= self.options.boundary_of(self.name) == "periodic"
        steps = np.abs(np.diff(self.centres.coordinates if self.centres.coordinates is not None else [0, 1]))
        if not is_stated:
            if periodic is not None or self.name == "latitude" or np.ptp(steps) > 4 * _ROUNDING * steps.mean():
                return None
            if self.name == "longitude" and self.centres.coordinates is not None:
                return round(360 / steps.mean())  # which leads to no face if they do not go round
            if self.options.boundary_of(self.name) not in (None, "periodic"):
                return None
        arrays = sorted(self.arrays, key=lambda pair: (-pair[0].ndim, pair[0].shape[pair[1]] != self.centres.size))
        first, place = arrays[0]
        alike = [(a, axis) for a, axis in arrays if (a.ndim, a.shape[axis]) == (first.ndim, first.shape[place])]
        return period_of([_some_lines(*pair) for pair in alike[:_JUDGED_ARRAYS]], is_stated)


def _some_lines(array: Stored, axis: int) -> np.ndarray:
    """A few lines along an axis, from a few frames, as (1, 1, …, point)."""
    counts = [_JUDGED_FRAMES] + [_JUDGED_LINES] * (array.ndim - 1)
    steps = [1 if at == axis else -(-size // counts[at]) for at, size in enumerate(array.shape)]
    key = tuple(slice((size - 1) % step, None, step) for size, step in zip(array.shape, steps, strict=True))
    return np.moveaxis(array.read(key), axis, -1)[None, None]


def at_centres(array: Stored, axis: int, dimension: str, stencil: Stencil, seam: Seam, is_normal: bool) -> Stored:
    """A view of an array that has the centres, called `dimension`, in place of the faces along one axis.

    A cell with one face takes that one's value. If the array `is_normal` to the faces, a missing one is a wall.
    """
    options = seam.options
    dtype = np.result_type(array.dtype, np.float32)
    keeps = options.staggered == "keep"

    def wrapped(numbers: np.ndarray) -> np.ndarray:
        if stencil.has(numbers).all() or not seam.period:
            return numbers
        across = numbers + seam.period * np.sign(stencil.faces / 2 - numbers).astype(int) * ~stencil.has(numbers)
        return np.where(stencil.has(across), across, numbers)

    def read(key: Key) -> np.ndarray:
        sides = [stencil.upper if stencil.keeps_upper else stencil.lower] if keeps else [stencil.lower, stencil.upper]
        numbers = np.array([wrapped(side[key[axis]]) for side in sides])
        nearest = numbers.clip(0, stencil.faces - 1)
        span = slice(int(nearest.min()), int(nearest.max()) + 1)
        values = array.read((*key[:axis], span, *key[axis + 1 :])).astype(dtype, copy=False)
        if options.fill_value is not None:
            values = np.where(values.astype(np.float32) == np.float32(options.fill_value), np.nan, values)
        faces = [values.take(some - span.start, axis) for some in nearest]
        along = (-1, *[1] * (array.ndim - 1 - axis))
        if keeps:
            return np.where(stencil.has(numbers[0]).reshape(along), faces[0], np.nan)
        return _between(faces[0], faces[1], stencil.shares[key[axis]].astype(dtype).reshape(along), is_normal)

    attrs = {name: value for name, value in array.attrs.items() if name not in _OF_THE_FACES}
    if keeps:
        attrs["staggering"] = f"{attrs.get('staggering', '')} {dimension}: {kept_side(stencil)} face".strip()
    names = array.dimensions and (*array.dimensions[:axis], dimension, *array.dimensions[axis + 1 :])
    shape = (*array.shape[:axis], len(stencil.shares), *array.shape[axis + 1 :])
    moved = replace(array, shape=shape, dtype=dtype, read=read, attrs=attrs, dimensions=names)
    return replace(moved, marks_missing=array.marks_missing or keeps, holds_integers=False)


def _between(lower: np.ndarray, upper: np.ndarray, shares: np.ndarray, is_normal: bool) -> np.ndarray:
    values = (1 - shares) * lower + shares * upper
    if (gaps := np.isnan(values)).any():
        has_lower = ~np.isnan(lower)
        weights = np.where(has_lower, 1 - shares, shares) if is_normal else 1
        np.copyto(values, weights * np.where(has_lower, lower, upper), where=gaps)
    return values


def kept_side(stencil: Stencil) -> str:
    """Which face of each cell --staggered keep takes, in a word."""
    return "upper" if stencil.keeps_upper else "lower"


def centring_note(names: str, axis: str, stencil: Stencil, options: ImportOptions) -> str:
    """Say what is done with the arrays that lie on the faces along an axis."""
    found = f"The grid is staggered along {axis}:"
    if options.staggered != "keep":
        return f"{found} the values of {names} are moved from the cells' faces to their centres (--staggered keep)."
    spare = ", and the last face is left out" * (stencil.faces > len(stencil.shares))
    return (
        f"{found} each cell keeps the values of {names} on its {kept_side(stencil)} face{spare} (--staggered centre)."
    )

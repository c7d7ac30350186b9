"""Probes: the values of fields at named points, by linear interpolation."""

import functools
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Axis, Domain, Grid, Sphere
from data_tools.geometry.mesh import Mesh, Meshes

_Stencil = tuple[np.ndarray, np.ndarray]  # the numbers of some points, and their weights
_USUAL_ORDER = ("x", "y", "z", "latitude", "longitude")
_LEAST_KNOWN = 0.5  # of a probe's weights: with less, it lies in a solid or a gap
_SLACK = 1e-6  # of a cell
_OFF_SURFACE = 0.25  # of a cell's size: how far from a curved line or surface a point may lie


class Probes:
    """Named points of a domain. One that lies outside it is refused; or, if it `may_lie_outside`, has no values.

    A point's coordinates are in the data's units, in the order of `coordinate_names`.
    """

    def __init__(self, points: Mapping[str, Sequence[float]], domain: Domain, may_lie_outside: bool = False) -> None:
        self.names = tuple(points)
        self._axes = len(domain.shape)
        stencils = [_stencil(name, point, domain, may_lie_outside) for name, point in points.items()]
        self._numbers, self._weights = (np.array([stencil[part] for stencil in stencils]) for part in (0, 1))

    def at(self, frames: np.ndarray) -> np.ndarray:
        """The values (…, probe, field) of frames (…, field, *space). They are NaN in a solid, or in a gap."""
        rows = frames.reshape(*frames.shape[: frames.ndim - self._axes], -1)
        if not self.names:
            return np.zeros((*rows.shape[:-2], 0, rows.shape[-2]))
        values = rows[..., self._numbers]
        weights = np.where(np.isnan(values), 0, self._weights)
        known = weights.sum(-1)
        with np.errstate(invalid="ignore"):  # a forecast that has diverged
            sums = (np.where(weights > 0, values, 0) * weights).sum(-1)
        return (sums / np.where(known >= _LEAST_KNOWN, known, np.nan)).swapaxes(-1, -2)


def coordinate_names(domain: Domain) -> tuple[str, ...]:
    """What a probe's coordinates are: x, y and z, or latitude and longitude, however the arrays are laid out."""
    if isinstance(domain, Mesh):
        return ("latitude", "longitude") if _is_globe(domain) else _USUAL_ORDER[: domain.positions.shape[1]]
    names = domain.axis_names
    return tuple(sorted(names, key=_USUAL_ORDER.index)) if set(names) <= set(_USUAL_ORDER) else names


def points_on(points: Mapping[str, Sequence[float]], domain: Domain) -> dict[str, Sequence[float]]:
    """Those of some probes that have as many coordinates as a domain's points."""
    return {name: point for name, point in points.items() if _has_dimension(point, domain)}


def require_places(points: Mapping[str, Sequence[float]], domains: Sequence[Domain]) -> None:
    """Refuse a probe that has the dimension of none of some domains, or that lies outside one whose it has."""
    for name, point in points.items():
        for domain in [domain for domain in domains if _has_dimension(point, domain)] or domains:
            Probes({name: point}, domain, may_lie_outside=isinstance(domain, Meshes))


def _has_dimension(point: Sequence[float], domain: Domain) -> bool:
    is_cartesian = isinstance(domain, Mesh) and len(point) == domain.positions.shape[1]
    return is_cartesian or len(point) == len(coordinate_names(domain))


def checked_points(points: Any, setting: str) -> dict[str, list[float]]:
    """Probes as a user's `setting` gives them, by name. One number is a point on a line."""
    if not isinstance(points, Mapping):
        raise OpmixError(f"{setting}={points} must give a point for each name, as in {{wake: [6, 4]}}.")
    checked = {}
    for name, point in points.items():
        values = list(point) if isinstance(point, list | tuple) else [point]
        if not values or not all(isinstance(one, Real) and math.isfinite(one) for one in values):
            raise OpmixError(f"{setting}: {name}={point} is no point. Give its coordinates, such as [6, 4].")
        checked[str(name)] = list(map(float, values))
    return checked


def parsed_probes(texts: Sequence[str] | None) -> dict[str, list[float]]:
    """The probes of --probe NAME=X,Y, which may be given several times."""
    points: dict[str, list[float]] = {}
    for text in texts or ():
        name, _, point = map(str.strip, text.partition("="))
        if name in points:
            raise OpmixError(f"--probe names {name} twice.")
        try:
            points[name] = list(map(float, point.strip("[]()").split(",") if name else [""]))
        except ValueError:
            raise OpmixError(f"--probe {text} is not of the form NAME=X,Y.") from None
    return checked_points(points, "--probe")


def _stencil(name: str, point: Sequence[float], domain: Domain, may_lie_outside: bool) -> _Stencil:
    names = coordinate_names(domain)
    probe = f"The probe {name}, at ({', '.join(f'{value:g}' for value in point)}),"
    if not _has_dimension(point, domain):
        raise OpmixError(f"{probe} does not fit the {domain}, whose points have ({', '.join(names)}).")
    by_name = dict(zip(names, point, strict=False))
    if isinstance(domain, Mesh):
        found = _in_mesh(
            domain, np.array(point) if len(point) == domain.positions.shape[1] else _on_globe(domain, *point)
        )
    elif isinstance(domain, Grid):
        found = _in_cell([_along_axis(axis, by_name[axis.name]) for axis in domain.axes], domain.shape)
    else:
        found = _in_cell(_on_sphere(domain, *point), domain.shape)
    if found is None and may_lie_outside:
        corners = domain.cells.shape[1] if isinstance(domain, Mesh) else 2 ** len(names)
        return np.zeros(corners, int), np.zeros(corners)
    if found is None:
        raise OpmixError(f"{probe} lies outside the {domain}. Its coordinates are ({', '.join(names)}).")
    return found


def _between(points: np.ndarray, value: float, period: float | None) -> _Stencil:
    """The two neighbours of a value among rising points. Beyond the last, it takes that one's value, or wraps."""
    count = len(points)
    if period:
        points, value = np.append(points, points[0] + period), points[0] + (value - points[0]) % period
    place = float(np.interp(value, points, np.arange(len(points))))
    first = min(int(place), len(points) - 2)
    return np.array([first, first + 1]) % count, np.array([first + 1 - place, place - first])


def _along_axis(axis: Axis, value: float) -> _Stencil | None:
    points = axis.points()
    low, high = 1.5 * points[0] - 0.5 * points[1], 1.5 * points[-1] - 0.5 * points[-2]
    high = max(high, points[0] + axis.length) if axis.periodic else high
    if axis.name == "longitude":
        value = low + (value - low) % 360
    slack = _SLACK * axis.spacing
    return _between(points, value, axis.length * axis.periodic) if low - slack <= value <= high + slack else None


def _on_sphere(sphere: Sphere, latitude: float, longitude: float) -> list[_Stencil | None]:
    rows = _between(np.degrees(sphere.colatitudes()), 90 - latitude, None) if abs(latitude) <= 90 else None
    return [rows, _between(np.degrees(sphere.longitudes()), longitude, 360)]


def _in_cell(stencils: Sequence[_Stencil | None], shape: Sequence[int]) -> _Stencil | None:
    """The corners of a cell, from the neighbours along each axis."""
    if len(inside := [stencil for stencil in stencils if stencil]) < len(stencils):
        return None
    numbers, weights = zip(*inside, strict=True)
    corners = np.ravel_multi_index(np.meshgrid(*numbers, indexing="ij"), shape)
    return corners.ravel(), functools.reduce(np.multiply.outer, weights).ravel()


def _is_globe(mesh: Mesh) -> bool:
    radii = np.linalg.norm(mesh.positions, axis=1)
    return mesh.positions.shape[1] == mesh.cells.shape[1] == 3 and bool(np.ptp(radii) <= 1e-4 * radii.max())


def _on_globe(mesh: Mesh, latitude: float, longitude: float) -> np.ndarray:
    north, east = np.radians([latitude, longitude])
    direction = np.array([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    return np.linalg.norm(mesh.positions[0]) * direction * (1 if abs(latitude) <= 90 else 0)


def _in_mesh(mesh: Mesh, point: np.ndarray) -> _Stencil | None:
    """The corners of the cell that holds a point, and its barycentric coordinates there."""
    corners = mesh.positions[mesh.cells]
    low, high = corners.min(1), corners.max(1)
    sizes = (high - low).max(1)
    reach = (_SLACK if mesh.cells.shape[1] > len(point) else _OFF_SURFACE) * sizes
    beyond = np.maximum(low - point, point - high).max(1)
    near = np.flatnonzero((beyond <= reach) & (mesh.cell_sizes > 0))
    edges = corners[near, 1:] - corners[near, :1]
    shares = ((point - corners[near, :1]) @ np.linalg.pinv(edges))[:, 0]
    weights = np.column_stack([1 - shares.sum(1), shares]).clip(0)
    weights /= weights.sum(1, keepdims=True)
    misses = np.linalg.norm(np.einsum("nc,ncd->nd", weights, corners[near]) - point, axis=1)
    if not (misses <= reach[near]).any():
        return None
    best = np.where(misses <= reach[near], misses, np.inf).argmin()
    return mesh.cells[near[best]], weights[best]

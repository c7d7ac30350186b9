"""Where the values of an ODIM_H5 layer lie: on rays and bins, on the pixels of a map, or at heights."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.formats.odim.layers import Layer

_RANGE_IN_METRES = (2, 4)  # the version from which rstart is not in kilometres
_WIDEST_GAP = 4  # rays: a sweep with a wider one is a sector
_GEOGRAPHIC = re.compile(r"proj=(latlong?|longlat|lonlat)\b")


@dataclass(frozen=True, eq=False)
class Axes:
    """The rising coordinates of a layer's cells."""

    coordinates: dict[str, np.ndarray]
    units: dict[str, str]
    rows: np.ndarray  # the stored row at each entry of the first axis; −1 where there is none
    periodic: str = ""

    def arranged(self, values: np.ndarray) -> np.ndarray:
        """A layer's values at these coordinates."""
        values = values[self.rows]
        values[self.rows < 0] = np.nan
        return values.reshape([len(along) for along in self.coordinates.values()])

    def lie_within(self, other: "Axes") -> bool:
        """Whether these are the other's axes, or differ only in a shorter range."""
        if list(self.coordinates) != list(other.coordinates):
            return False
        for name, ours in self.coordinates.items():
            theirs = other.coordinates[name][: len(ours) if name == "range" else None]
            if len(ours) != len(theirs) or np.abs(ours - theirs).max() > 0.1 * np.ptp(ours) / len(ours):
                return False
        return True

    def __str__(self) -> str:
        spans = [f"{len(at)} of {name} from {at[0]:g} to {at[-1]:g}" for name, at in self.coordinates.items()]
        return " by ".join(spans)


def axes_of(path: Path, layer: Layer) -> Axes:
    """The axes of a layer."""
    where = layer.where
    if "interval" in where and len(layer.stored.long_axes) == 1:
        heights = _centres(where.get("minheight", 0), where["interval"], layer.stored.size)
        return Axes({"z": heights}, {"z": "m"}, np.arange(layer.stored.shape[0]))
    if layer.stored.ndim == 2 and "xscale" in where:
        return _of_map(layer)
    if layer.stored.ndim == 2 and layer.is_polar:
        return _of_sweep(layer)
    problem = f"{layer.path} is no sweep, map or profile: no group where gives it rscale, xscale or interval."
    raise OpmixError(f"{path}: {problem}")


def _centres(edge: float, step: float, count: int) -> np.ndarray:
    return edge + step * (np.arange(count) + 0.5)


def _of_map(layer: Layer) -> Axes:
    """The first row is the northernmost. Unless the file places a corner on its projection, x and y count from it."""
    where = layer.where
    rows, columns = layer.stored.shape
    order = np.arange(rows)[::-1]
    if _GEOGRAPHIC.search(str(where.get("projdef", ""))):
        latitudes = _centres(where["LL_lat"], (where["UR_lat"] - where["LL_lat"]) / rows, rows)
        longitudes = _centres(where["LL_lon"], ((where["UR_lon"] - where["LL_lon"]) % 360 or 360) / columns, columns)
        return Axes({"latitude": latitudes, "longitude": longitudes}, {}, order)
    height = where["yscale"] * rows
    bottom = where["UL_y"] - height if "UL_y" in where else where.get("minheight", 0)
    y, x = _centres(bottom, where["yscale"], rows), _centres(where.get("UL_x", 0), where["xscale"], columns)
    return Axes({"y": y, "x": x}, {"y": "m", "x": "m"}, order)


def _of_sweep(layer: Layer) -> Axes:
    where = layer.where
    rays, bins = layer.stored.shape
    start = where.get("rstart", 0) * (1 if layer.version >= _RANGE_IN_METRES else 1000)
    name, periodic = "azimuth", ""
    if {"az_angle", "azangle"} & where.keys():
        name = "elevation"
        measured = _measured(layer, "el")
        angles, rows = np.unique(np.asarray(where["angles"]) if measured is None else measured, return_index=True)
    else:
        measured = _azimuths(layer) % 360
        angles, rows = np.unique(measured, return_index=True)
        gaps = np.diff(angles, append=angles[0] + 360)
        if gaps.max() <= min(_WIDEST_GAP * 360 / rays, 2 * _WIDEST_GAP * np.median(gaps)):
            angles, rows = _round_the_circle(measured)
            periodic = name
        else:
            first = int(np.argmax(gaps)) + 1
            angles, rows = np.unwrap(np.roll(angles, -first), period=360), np.roll(rows, -first)
    coordinates = {name: angles, "range": _centres(start, where["rscale"], bins)}
    return Axes(coordinates, {name: "degrees", "range": "m"}, rows, periodic)


def _measured(layer: Layer, axis: str) -> np.ndarray | None:
    """The middle of each ray in azimuth ("az") or in elevation ("el"), if the file has the antenna's angles."""
    rays = layer.stored.shape[0]
    first, last = (np.ravel(layer.how.get(f"{end}{axis}A", ())) for end in ("start", "stop"))
    listed = layer.how.get(f"{axis}angles", ())
    if len(first) != rays and isinstance(listed, str):  # before version 2.1: "start:stop,start:stop"
        numbers = np.array(re.findall(r"[-+.\de]+", listed), float)
        first, last = (numbers[::2], numbers[1::2]) if ":" in listed else (numbers, numbers)
    elif len(first) != rays:
        first = last = np.ravel(listed)
    if len(first) != rays:
        return None
    widths = last - first if len(last) == rays else np.median(np.diff(first))
    return np.asarray(first + ((widths + 180) % 360 - 180) / 2, float)


def _azimuths(layer: Layer) -> np.ndarray:
    """The middle of each ray. They are stored clockwise from north, whichever a1gate says was radiated first."""
    if (measured := _measured(layer, "az")) is not None:
        return measured
    rays = layer.stored.shape[0]
    first, last = (layer.where.get(key, 0) for key in ("startaz", "stopaz"))
    width = (last - first) % 360
    return _centres(first if width else layer.how.get("astart", 0), (width or 360) / rays, rays)


def _round_the_circle(measured: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Even azimuths, which the antenna's jitter does not change from sweep to sweep, and the nearest ray to each."""
    step = 360 / len(measured)
    lies_on_north = np.cos(2 * np.pi * measured / step).mean() > 0.5
    angles = step * (np.arange(len(measured)) + (0 if lies_on_north else 0.5))
    distances = np.abs((angles[:, None] - measured + 180) % 360 - 180)
    return angles, np.where(distances.min(1) < 0.9 * step, distances.argmin(1), -1)

"""anemoi's Zarr stores: one array of (date, variable, member, point), with each point's latitude and longitude."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Key, Stored
from data_tools.importers.file import File
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, POINT, SAMPLE, TIME, ImportOptions, is_among
from data_tools.importers.recording import Field, Part, Recording
from data_tools.importers.scattered import Lattice, lattice_of, mesh_on_globe

NAME = "anemoi"
_STATIC = re.compile("(cos|sin)_(latitude|longitude)")
_FORCING = re.compile("(cos|sin)_(julian_day|local_time)|insolation|cos_solar_zenith_angle")


def recognises(file: File) -> bool:
    """Whether the store has an array `data` of four axes, and the position of each of its points."""
    archive = file.archive
    if (data := archive.arrays.get("data")) is None or not (_variables(archive.root) or "dates" in archive.arrays):
        return False
    return data.ndim == 4 and [array.shape for array in _places(archive).values()] == [data.shape[3:]] * 2


def _places(archive: Archive) -> dict[str, Stored]:
    """The arrays of latitudes and of longitudes. Early stores name them in the singular."""
    names = ("latitudes", "longitudes") if "latitudes" in archive.arrays else ("latitude", "longitude")
    return {name: archive.arrays[name] for name in names if name in archive.arrays}


def _variables(attrs: Mapping[str, Any]) -> list[str]:
    places = attrs.get("name_to_index", {})
    return list(attrs.get("variables") or sorted(places, key=places.get))


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording with a trajectory for each member. Constant fields and computed forcings are inputs."""
    path, archive = file.path, file.archive
    data = archive.arrays["data"]
    names = _variables(archive.root) or [f"data_{number}" for number in range(data.shape[1])]
    if len(names) != data.shape[1]:
        raise OpmixError(f"{path} names {len(names)} variables, and its array data has {data.shape[1]}.")
    recording = Recording(path, [], members=tuple(map(str, range(data.shape[2]))) if data.shape[2] > 1 else ())
    is_missing = np.zeros(data.shape[0], bool)
    if dates := archive.arrays.get("dates"):
        recording.times, recording.time_units = dates.numbers(), dates.units
        recording.calendar = str(dates.attrs.get("calendar", "standard"))
        if missing := archive.root.get("missing_dates"):
            is_missing = _are_among(recording, missing)
            recording.notes.append(f"The store lists {is_missing.sum()} date(s) as missing, and they are masked.")
    latitudes, longitudes = (array.numbers() for array in _places(archive).values())
    if lattice := lattice_of(np.stack([latitudes, longitudes], axis=1), ("latitude", "longitude")):
        recording.coordinates = lattice.coordinates
    else:
        recording.mesh = mesh_on_globe(latitudes, longitudes)
    axes = (TIME, FIELD, SAMPLE, *(lattice.coordinates if lattice else [POINT]))
    stored = _placed(data, lattice, is_missing)
    first = int(np.argmin(is_missing))
    changing, still = (Labelled(path, "data", one, axes) for one in (stored, stored.cut(0, first, first + 1)))
    for number, name in enumerate(names):
        facts = archive.root.get("variables_metadata", {}).get(name, {})
        is_static = (
            name in archive.root.get("constant_fields", ()) or facts.get("constant_in_time") or _STATIC.fullmatch(name)
        )
        is_input = is_static or facts.get("computed_forcing") or _FORCING.fullmatch(name)
        array = still if is_static and not is_among(name, options.fields) else changing
        units = str(facts.get("units") or "")
        recording.fields.append(Field(name, (Part(array, number),), "input" if is_input else "field", units=units))
    if others := [name for name in archive.arrays if name not in ("data", "dates", *_places(archive))]:
        recording.notes.append(f"The store's statistics and other arrays are left out: {', '.join(others)}.")
    return [recording]


def _are_among(recording: Recording, dates: list[str]) -> np.ndarray:
    """Whether each of a recording's times is one of these dates."""
    from xarray.coding.times import decode_cf_datetime

    return np.isin(decode_cf_datetime(recording.times, recording.time_units), np.array(dates, "datetime64[s]"))


def _placed(data: Stored, lattice: Lattice | None, is_missing: np.ndarray) -> Stored:
    """The data with NaN at the missing dates, and with its points on their grid if they fill one."""
    numbers = lattice.numbers if lattice else np.arange(data.shape[3])

    def read_placed(key: Key) -> np.ndarray:
        values = data.read((*key[:3], slice(None)))
        values = values[..., numbers[key[3:]]] if lattice else values[..., key[3]]
        gaps = is_missing[key[0]]
        return np.where(gaps.reshape(-1, *[1] * (values.ndim - 1)), np.nan, values) if gaps.any() else values

    return Stored((*data.shape[:3], *numbers.shape), data.dtype, read_placed, outermost=None, marks_missing=True)

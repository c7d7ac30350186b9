"""Weather radar in ODIM_H5: scans, volumes, images, composites and vertical profiles."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Key, abridged
from data_tools.importers.file import File, reading
from data_tools.importers.formats.odim.axes import Axes, axes_of
from data_tools.importers.formats.odim.layers import Layer, layers_in, time_of
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Field, Part, Recording, group_by, numbers_among

NAME = "ODIM radar"
_MOST_NAMED = 24
_PLACES = {"lat": "site_latitude", "lon": "site_longitude", "LL_lat": "corner_latitude", "LL_lon": "corner_longitude"}


def recognises(file: File) -> bool:
    """Whether the file is HDF5 that says what object it holds, and has a first dataset."""
    return "object" in file.archive.attrs.get("what", {}) and "dataset1" in file.archive.attrs


def read_together(files: Sequence[File], options: ImportOptions) -> list[Recording]:
    """A recording for each file. Scans at different elevations are fields if they share their times, and else runs."""
    recordings = []
    for file in files:
        with reading(file.path):
            recordings.append(_recording(file, options))
    scans = [one for one in recordings if "azimuth" in one.coordinates and one.fields[0].level]
    elevations = {one: one.fields[0].level for one in scans}
    alike = group_by(scans, lambda one: np.asarray(one.times).item()).values()
    if len(set(elevations.values())) > 1 and all(len({elevations[one] for one in some}) == 1 for some in alike):
        for scan in scans:
            scan.params["elevation"] = np.array([float(elevations[scan])])
            scan.fields = [replace(field, level="") for field in scan.fields]
    return recordings


def _recording(file: File, options: ImportOptions) -> Recording:
    """The recording of one file, with a field for each quantity at each elevation or height."""
    layers = layers_in(file.archive)
    if not layers:
        raise OpmixError(f"{file.path} is ODIM_H5 with no radar data: only {file.archive.listing()}.")
    recording = Recording(file.path, [], time_units="seconds since 1970-01-01")
    if options.axes:
        recording.notes.append("ODIM_H5 says what its axes are, so --axes is not used.")
    if others := [name for name in file.archive.arrays if name not in {layer.path for layer in layers}]:
        recording.notes.append(f"No radar data, and left out: {abridged(others, _MOST_NAMED)}.")
    series, recording.times = _in_time(layers)
    names = _names([first for first, *_ in series])
    own_axes = {layer: axes_of(file.path, layer) for layer in layers}
    axes = _common_axes(dict(zip(names, series, strict=True)), own_axes, options)
    left = []
    for name, frames in zip(names, series, strict=True):
        first = frames[0]
        if all(own_axes[layer].lie_within(axes) for layer in frames):
            parts = tuple(Part(_array(file.path, layer, own_axes[layer], axes)) for layer in frames)
            level = first.level if name == first.quantity else ""
            role = "spare" if first.is_quality else "field"
            recording.fields.append(Field(name, parts, role, units=first.units, level=level))
            recording.notes += [] if first.is_quality else first.notes()
        elif name in (options.fields or {}).values():
            problem = f"{name} has other rays, bins or pixels ({own_axes[first]}) than the other fields ({axes})."
            raise OpmixError(f"{file.path}: {problem} Import them apart.")
        else:
            left.append(name)
    if left:
        recording.notes.append(f"Not on {axes}, and left out: {abridged(left, _MOST_NAMED)} (--fields {left[0]}).")
    recording.notes = list(dict.fromkeys(recording.notes))
    recording.coordinates, recording.axis_units = axes.coordinates, axes.units
    recording.boundaries = {name: "periodic" if name == axes.periodic else "open" for name in axes.coordinates}
    # These keep apart the files of different radars or regions.
    recording.scalars = {_PLACES[key]: value for key, value in numbers_among(layers[0].where, _PLACES).items()}
    return recording


def _in_time(layers: Sequence[Layer]) -> tuple[list[list[Layer]], np.ndarray]:
    """The frames of each field, and their times. That is the file's nominal time, unless each product recurs."""
    series = list(group_by(layers, lambda one: (one.quantity, one.product, one.level)).values())
    if all(len(some) > 1 and not some[0].is_polar and all(one.end for one in some) for some in series):
        series = [sorted(some, key=lambda one: one.end) for some in series]
        times, *others = ([one.end for one in some] for some in series)
        if len(set(times)) == len(times) and all(own == times for own in others):
            return series, np.array(list(map(time_of, times)))
    return [[layer] for layer in layers], np.array([time_of(f"{layers[0].what['date']}{layers[0].what['time']}")])


def _names(layers: Sequence[Layer]) -> list[str]:
    """Each layer's quantity, with its product and its level where those differ, and a count where it still recurs."""
    names = []
    seen = Counter[str]()
    for layer in layers:
        alike = [other for other in layers if other.quantity == layer.quantity]
        has_products = len({other.product for other in alike}) > 1
        has_levels = len({other.level for other in layers if other.product == layer.product}) > 1
        name = "_".join(filter(None, [layer.quantity, layer.product * has_products, layer.level * has_levels]))
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return names


def _common_axes(series: dict[str, list[Layer]], own_axes: dict[Layer, Axes], options: ImportOptions) -> Axes:
    """The axes within which most of the wanted layers lie."""
    firsts = {name: some[0] for name, some in series.items()}
    asked = set((options.fields or {}).values())
    wanted = [layer for name, layer in firsts.items() if asked & {name, layer.quantity}]
    wanted = wanted or [layer for layer in firsts.values() if not layer.is_quality] or list(firsts.values())
    candidates = list({str(own_axes[layer]): own_axes[layer] for layer in wanted}.values())
    return max(candidates, key=lambda axes: sum(own_axes[layer].lie_within(axes) for layer in wanted))


def _array(path: Path, layer: Layer, own: Axes, axes: Axes) -> Labelled:
    """A layer's values on the recording's axes. Bins beyond its own range are missing."""
    shape = tuple(map(len, axes.coordinates.values()))

    def read(key: Key) -> np.ndarray:
        values = own.arranged(layer.values())
        widths = [(0, size - own_size) for size, own_size in zip(shape, values.shape, strict=True)]
        return np.pad(values, widths, constant_values=np.nan)[key]

    stored = replace(layer.stored, shape=shape, dtype=np.dtype(np.float32), read=read, marks_missing=True)
    return Labelled(path, layer.quantity, stored, list(axes.coordinates))

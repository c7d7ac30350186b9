"""The Well's HDF5 files. An array's attributes, such as time_varying, say which axes it has."""

import itertools
import re

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Archive, Stored
from data_tools.importers.file import File
from data_tools.importers.labelled import Labelled
from data_tools.importers.layouts.well_boundaries import GROUP, boundaries_of, names_in, obstacles_of
from data_tools.importers.options import FIELD, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Recording, fields_of, notes_on_unused, numbers_among, split_of_folder

NAME = "The Well"


def recognises(file: File) -> bool:
    """Whether the file has The Well's groups of dimensions and of scalar fields."""
    return "spatial_dims" in file.archive.attrs.get("dimensions", ()) and "t0_fields" in file.archive.attrs


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording, with a field for each component of each tensor. What does not vary in time is an input."""
    archive = file.archive
    dimensions = names_in(archive.attrs["dimensions"]["spatial_dims"])
    is_globe = archive.root.get("grid_type") == "equiangular" and sorted(dimensions) == ["phi", "theta"]
    stored = [{"theta": "latitude", "phi": "longitude"}[name] for name in dimensions] if is_globe else dimensions
    space = sorted(stored) if is_globe else stored
    recording = Recording(file.path, [], split=split_of_folder(file.path))
    for name, axis in zip(dimensions, stored, strict=True):
        values = archive.arrays[f"dimensions/{name}"].whole()
        if values.ndim > 1 and not np.allclose(values, values[0]):
            raise OpmixError(f"{file.path}: {name} differs between trajectories, and a dataset has one grid.")
        recording.coordinates[axis] = values.reshape(-1, values.shape[-1])[0]
    for rank in range(3):
        suffixes = ["".join(labels) for labels in itertools.product(dimensions, repeat=rank)]
        for name in names_in(archive.attrs.get(f"t{rank}_fields", {}).get("field_names", ())):
            array = archive.arrays[f"t{rank}_fields/{name}"]
            axes = _axes(array, stored, rank, len(suffixes))
            role = "field" if TIME in axes else "input"
            recording.fields += fields_of(Labelled(file.path, name, array, axes, space), role, suffixes)
    if recording.frames > 1:
        recording.times = archive.arrays["dimensions/time"].whole()
    _read_parameters(archive, recording)
    if is_globe:
        _put_on_globe(recording)
    else:
        recording.boundaries = boundaries_of(archive, dimensions, recording.notes)
        walls = obstacles_of(archive, recording.space)
        if walls is not None and all(field.name != "solid" for field in recording.fields):
            recording.fields += fields_of(Labelled(file.path, "solid", Stored.of(walls), space), "spare")
    listed = {group: attrs["field_names"] for group, attrs in archive.attrs.items() if "field_names" in attrs}
    used = [f"{group}/{name}" for group, names in listed.items() for name in names_in(names)]
    used += [f"dimensions/{name}" for name in (*dimensions, "time")]
    recording.notes += notes_on_unused(archive, [*used, *(name for name in archive.arrays if name.startswith(GROUP))])
    return [recording]


def _axes(array: Stored, space: list[str], rank: int, components: int) -> list[str]:
    leading = [axis for axis in (SAMPLE, TIME) if array.attrs.get(f"{axis}_varying", True)]
    # A tensor's components are on two axes or on one; an axis that does not vary is dropped or has length one.
    trailing = [FIELD] * (1 if rank == 2 and array.shape[-1] == components else rank)
    varying = np.broadcast_to(array.attrs.get("dim_varying", True), len(space))
    if array.ndim < len(leading) + len(space) + len(trailing):
        space = list(itertools.compress(space, varying))
    return [*leading, *space, *trailing]


def _read_parameters(archive: Archive, recording: Recording) -> None:
    recording.params = numbers_among(archive.root, names_in(archive.root.get("simulation_parameters", ())))
    for name in names_in(archive.attrs.get("scalars", {}).get("field_names", ())):
        scalar = archive.arrays[f"scalars/{name}"]
        if scalar.attrs.get("time_varying", False):
            axes = [SAMPLE, TIME] if scalar.attrs.get("sample_varying", False) else [TIME]
            recording.fields += fields_of(Labelled(recording.path, name, scalar, axes, list(recording.space)), "input")
        else:
            recording.params[name] = scalar.numbers()


def _put_on_globe(recording: Recording) -> None:
    latitudes = 90 - np.degrees(recording.coordinates["latitude"].astype(float))
    longitudes = np.degrees(recording.coordinates["longitude"].astype(float))
    recording.coordinates = {"latitude": latitudes, "longitude": longitudes}
    if np.abs(latitudes).max() < 90 - 1e-3:
        recording.sphere_grid = "cell-centred"
        reason = "theta is the solver's grid, and not the stored one"
        recording.notes.append(f"The rows are taken as cell-centred: {reason} (--geometry).")
    recording.notes.append("Vector components are named as the file labels them; its writer may have swapped them.")
    if part := re.fullmatch(r"(.*_IC\d+)_s\d+", recording.path.stem):
        recording.run = part[1]

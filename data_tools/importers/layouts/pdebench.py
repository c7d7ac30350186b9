"""PDEBench's HDF5 files, in all their layouts."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from data_tools.importers.containers.archive import Archive
from data_tools.importers.file import File, natural_order
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, SAMPLE, TIME, UNUSED, ImportOptions
from data_tools.importers.recording import Field, Part, Recording, fields_of, notes_on_unused, numbers_among

NAME = "PDEBench"
_ONE_IN = 10  # trajectories is for testing
_COMPRESSIBLE = ("density", "pressure", "Vx", "Vy", "Vz")
_SIMULATION_PARAMETERS = ("Du", "Dv", "k", "dam_radius", "D", "por", "rho_s", "k_f", "n_f", "sol")


def recognises(file: File) -> bool:
    """Whether this is an HDF5 file with the array names of one of PDEBench's layouts."""
    return file.archive.kind == "HDF5" and _layout(file.archive) is not None


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording for the file, or one for each group where each trajectory has a group.

    PDEBench tests on the first tenth of a stacked file, and on the last tenth of the groups.
    """
    if (layout := _layout(file.archive)) == "stacked":
        recording = _stacked(file.path, file.archive)
        recording.published_test = range(recording.samples // _ONE_IN)
        return [recording]
    if layout == "incompressible":
        return [_incompressible(file.path, file.archive)]
    groups = file.archive.groups()
    tested = set(sorted(groups)[len(groups) * (_ONE_IN - 1) // _ONE_IN :] if len(groups) >= _ONE_IN else ())
    recordings = [
        replace(_group(file.path, name, groups[name]), published_test=range(name in tested))
        for name in sorted(groups, key=natural_order)
    ]
    recordings[0].notes += notes_on_unused(file.archive, (name for name in file.archive.arrays if "/" in name))
    return recordings


def _layout(archive: Archive) -> str | None:
    arrays = archive.arrays
    if "x-coordinate" in arrays and ("tensor" in arrays or "density" in arrays):
        return "stacked"
    if {"velocity", "particles", "t"} <= arrays.keys() and arrays["velocity"].ndim == 5:
        return "incompressible"
    fits = [{"data", "grid/x", "grid/t"} <= group.arrays.keys() for group in archive.groups().values()]
    return "grouped" if fits and all(fits) else None


def _stacked(path: Path, archive: Archive) -> Recording:
    """Advection, Burgers, reaction-diffusion, compressible flow, shock tubes and Darcy."""
    arrays = archive.arrays
    coordinates = {axis: arrays[f"{axis}-coordinate"].numbers() for axis in "xyz" if f"{axis}-coordinate" in arrays}
    coordinates = {axis: values for axis, values in coordinates.items() if len(values) > 1}
    recording = Recording(path, [], coordinates, params=numbers_among(archive.root))
    axes_used = [f"{axis}-coordinate" for axis in "xyzt"]
    if "tensor" in arrays and "nu" in arrays and arrays["nu"].ndim == 1 + len(coordinates) > 2:
        channel = [UNUSED] if arrays["tensor"].shape[1] == 1 else []
        solution = Labelled(path, "tensor", arrays["tensor"], (SAMPLE, *channel, *coordinates))
        permeability = Labelled(path, "nu", arrays["nu"], (SAMPLE, *coordinates))
        recording.fields = [Field("u", (Part(solution),)), *fields_of(permeability, "input")]
        recording.boundaries = dict.fromkeys(coordinates, "zero_value")
        recording.notes.append("This is steady Darcy flow: from the field nu to u, which the file calls tensor.")
        recording.notes += notes_on_unused(archive, ["tensor", "nu", *axes_used[:-1]])
        return recording
    for name in ["tensor"] if "tensor" in arrays else [name for name in _COMPRESSIBLE if name in arrays]:
        axes = (SAMPLE, TIME, *coordinates)  # a shock tube has no axis of samples
        array = Labelled(path, name, arrays[name], axes[1:] if arrays[name].ndim == len(axes) - 1 else axes)
        recording.fields.append(Field("u" if name == "tensor" else name, (Part(array),)))
    recording.notes += notes_on_unused(archive, [*(field.array_name for field in recording.fields), *axes_used])
    if "t-coordinate" in arrays:
        recording.times = arrays["t-coordinate"].numbers()[: recording.frames]  # the writer adds one too many
    in_name = [word for word in ("periodic", "trans") if word in path.name.lower()]
    if "tensor" in arrays or in_name:
        recording.boundaries = dict.fromkeys(coordinates, "open" if in_name == ["trans"] else "periodic")
    if in_name and "tensor" not in arrays:
        recording.notes.append(f"The boundaries are those of the file's name: {in_name[0]} (--periodic).")
    if set(recording.params) == {"Nu"}:
        recording.notes.append("If this is Burgers' equation, its diffusion coefficient is Nu/π.")
    return recording


def _group(path: Path, name: str, group: Archive) -> Recording:
    """One trajectory of two-dimensional diffusion-reaction, or of shallow water."""
    data = group.arrays["data"]
    coordinates = {axis: group.arrays[f"grid/{axis}"].numbers() for axis in "xyz" if f"grid/{axis}" in group.arrays}
    params = numbers_among(_config(group).get("sim") or {}, _SIMULATION_PARAMETERS)
    reacts = data.shape[-1] == 2
    space = list(coordinates)
    # The diffusion-reaction solver stores (y, x), whatever its documentation says. Where the shape can tell, it does.
    orders = [space[::-1], space] if reacts else [space, space[::-1]]
    fitting = [order for order in orders if data.shape[1:-1] == tuple(len(coordinates[axis]) for axis in order)]
    space = fitting[0] if fitting else space
    array = Labelled(path, f"{name}/data", data, (TIME, *space, FIELD))
    names = ["u", "v"] if reacts else ["depth" if len(space) == 2 else "u"]
    fields = [Field(field, (Part(array, at),)) for at, field in enumerate(names)]
    fields = fields if len(fields) == array.components else fields_of(array, name="u")
    boundaries = dict.fromkeys(space, "zero_flux" if reacts else "open")
    notes = notes_on_unused(group, ["data", *(f"grid/{axis}" for axis in (*space, "t"))])
    times = group.arrays["grid/t"].numbers()
    return Recording(path, fields, coordinates, boundaries, times=times, params=params, notes=notes)


def _incompressible(path: Path, archive: Archive) -> Recording:
    """Forced incompressible Navier-Stokes, with particles."""
    arrays = archive.arrays
    config = _config(archive)
    recording = Recording(path, [], boundaries=dict.fromkeys("xy", "zero_value"), params=numbers_among(config, ["NU"]))
    recording.notes += notes_on_unused(archive, ["velocity", "particles", "force", "t"])
    stored = arrays["velocity"].shape[1]
    frames = min(int(archive.root.get("latestIndex", stored)) + 1, stored)
    if frames < stored:
        recording.notes.append(f"{path.name}: the frames from {frames} on were never written, and are left out.")
    for name in ("velocity", "particles"):
        array = Labelled(path, name, arrays[name].cut(1, 0, frames), (SAMPLE, TIME, "x", "y", FIELD))
        recording.fields += fields_of(array, suffixes="xy")
    if "force" in arrays:
        force = Labelled(path, "force", arrays["force"], (SAMPLE, "x", "y", FIELD))
        recording.fields += fields_of(force, "input", "xy")
    lengths = np.broadcast_to(np.array(config.get("domain_size", 1), float), 2)
    for axis, size, length in zip("xy", arrays["velocity"].shape[2:4], lengths, strict=True):
        recording.coordinates[axis] = (np.arange(size) + 0.5) * length / size
    timing = numbers_among(config, ["DT", "frame_int"])
    if len(timing) == 2:
        recording.dt = float(timing["DT"][0] * timing["frame_int"][0])
    else:
        recording.times = arrays["t"].whole()[..., :frames]
    return recording


def _config(archive: Archive) -> dict[str, Any]:
    """The generator's settings, with every value as text. So no tag, such as that of a Path, builds an object."""
    config = yaml.load(str(archive.root.get("config", "")), yaml.BaseLoader)
    return config if isinstance(config, dict) else {}

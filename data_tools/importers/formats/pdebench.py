"""PDEBench's HDF5 files, in all their layouts."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from data_tools.importers.containers.archive import Archive
from data_tools.importers.file import File, natural_order
from data_tools.importers.options import FIELD, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import UNUSED, Field, Labelled, Part, Recording, fields_of, numbers_among

NAME = "PDEBench"
_COMPRESSIBLE = ("density", "pressure", "Vx", "Vy", "Vz")


def recognises(file: File) -> bool:
    return file.archive.kind == "HDF5" and (
        _is_stacked(file.archive) or _is_grouped(file.archive) or _is_flow(file.archive)
    )


def read(file: File, options: ImportOptions) -> list[Recording]:
    path, archive = file.path, file.archive
    if _is_stacked(archive):
        return [_stacked(path, archive)]
    if _is_flow(archive):
        return [_incompressible(path, archive)]
    groups = archive.groups()
    return [_group(path, name, groups[name]) for name in sorted(groups, key=natural_order)]


def _is_stacked(archive: Archive) -> bool:
    return "x-coordinate" in archive.arrays and any(name in archive.arrays for name in ("tensor", "density"))


def _is_grouped(archive: Archive) -> bool:
    groups = archive.groups().values()
    return bool(groups) and all({"data", "grid/x", "grid/t"} <= group.arrays.keys() for group in groups)


def _is_flow(archive: Archive) -> bool:
    return {"velocity", "particles", "t"} <= archive.arrays.keys() and archive.arrays["velocity"].ndim == 5


def _stacked(path: Path, archive: Archive) -> Recording:
    """Advection, Burgers, reaction-diffusion, compressible flow, shock tubes and Darcy."""
    arrays = archive.arrays
    coordinates = {axis: arrays[f"{axis}-coordinate"].numbers() for axis in "xyz" if f"{axis}-coordinate" in arrays}
    coordinates = {axis: values for axis, values in coordinates.items() if len(values) > 1}
    recording = Recording(path, [], coordinates, params=numbers_among(archive.root))
    if "tensor" in arrays and "nu" in arrays and arrays["nu"].ndim == 1 + len(coordinates) > 2:
        solution = Labelled(
            path, "tensor", arrays["tensor"], (SAMPLE, *[UNUSED] * (arrays["tensor"].shape[1] == 1), *coordinates)
        )
        permeability = Labelled(path, "nu", arrays["nu"], (SAMPLE, *coordinates))
        recording.fields = [Field("u", (Part(solution),)), *fields_of(permeability, "input")]
        recording.boundaries = dict.fromkeys(coordinates, "zero_value")
        recording.notes.append("This is steady Darcy flow: from the field nu to u, which the file calls tensor.")
        return recording
    for name in ["tensor"] if "tensor" in arrays else [name for name in _COMPRESSIBLE if name in arrays]:
        axes = (SAMPLE, TIME, *coordinates)
        array = Labelled(path, name, arrays[name], axes[arrays[name].ndim == len(axes) - 1 :])  # a shock tube has one
        recording.fields.append(Field("u" if name == "tensor" else name, (Part(array),)))
    if "t-coordinate" in arrays:
        recording.times = arrays["t-coordinate"].numbers()[: recording.frames]  # the writer adds one too many
    said = [word for word in ("periodic", "trans") if word in path.name.lower()]
    if "tensor" in arrays or said:
        recording.boundaries = dict.fromkeys(coordinates, "open" if said == ["trans"] else "periodic")
    if said and "tensor" not in arrays:
        recording.notes.append(f"The boundaries are those of the file's name: {said[0]} (--periodic).")
    if set(recording.params) == {"Nu"}:
        recording.notes.append("If this is Burgers' equation, its diffusion coefficient is Nu/π.")
    return recording


def _group(path: Path, name: str, group: Archive) -> Recording:
    """One trajectory of two-dimensional diffusion-reaction, or of shallow water."""
    data, config = group.arrays["data"], _config(group)
    coordinates = {axis: group.arrays[f"grid/{axis}"].numbers() for axis in "xyz" if f"grid/{axis}" in group.arrays}
    params = numbers_among(
        config.get("sim") or {}, ("Du", "Dv", "k", "dam_radius", "D", "por", "rho_s", "k_f", "n_f", "sol")
    )
    reacts, space = data.shape[-1] == 2, list(coordinates)
    # The diffusion-reaction solver stores (y, x), whatever its documentation says. Where the shape can tell, it does.
    orders = [space[::-1], space] if reacts else [space, space[::-1]]
    space = next((o for o in orders if data.shape[1:-1] == tuple(len(coordinates[axis]) for axis in o)), space)
    array = Labelled(path, f"{name}/data", data, (TIME, *space, FIELD))
    names = ["u", "v"] if reacts else ["depth" if len(space) == 2 else "u"]
    fields = [Field(field, (Part(array, at),)) for at, field in enumerate(names)]
    return Recording(
        path,
        fields if len(fields) == array.components else fields_of(array, name="u"),
        coordinates,
        dict.fromkeys(space, "zero_flux" if reacts else "open"),
        times=group.arrays["grid/t"].numbers(),
        params=params,
    )


def _incompressible(path: Path, archive: Archive) -> Recording:
    arrays, config, notes = archive.arrays, _config(archive), []
    stored = arrays["velocity"].shape[1]
    frames = min(int(archive.root.get("latestIndex", stored)) + 1, stored)
    if frames < stored:
        notes.append(f"{path.name}: the frames from {frames} on were never written, and are left out.")
    fields = []
    for name in ("velocity", "particles"):
        array = Labelled(path, name, arrays[name].cut(1, 0, frames), (SAMPLE, TIME, "x", "y", FIELD))
        fields += fields_of(array, suffixes="xy")
    if "force" in arrays:
        fields += fields_of(Labelled(path, "force", arrays["force"], (SAMPLE, "x", "y", FIELD)), "input", "xy")
    lengths = np.broadcast_to(np.array(config.get("domain_size", 1), float), 2)
    sizes = arrays["velocity"].shape[2:4]
    coordinates = {
        axis: (np.arange(n) + 0.5) * length / n for axis, n, length in zip("xy", sizes, lengths, strict=True)
    }
    recording = Recording(path, fields, coordinates, dict.fromkeys("xy", "zero_value"), notes=notes)
    recording.params, timing = numbers_among(config, ["NU"]), numbers_among(config, ["DT", "frame_int"])
    if len(timing) == 2:
        recording.dt = float(timing["DT"][0] * timing["frame_int"][0])
    else:
        recording.times = arrays["t"].whole()[..., :frames]
    return recording


def _config(archive: Archive) -> dict[str, Any]:
    config = yaml.safe_load(str(archive.root.get("config", "")))
    return config if isinstance(config, dict) else {}

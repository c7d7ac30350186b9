"""PDEArena's HDF5 files: smoke, Maxwell and Kuramoto-Sivashinsky. Its shallow water is NetCDF or Zarr."""

from pathlib import Path

import numpy as np

from data_tools.importers.containers.archive import Archive
from data_tools.importers.file import File
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, SAMPLE, TIME, UNUSED, ImportOptions
from data_tools.importers.recording import Field, Part, Recording, fields_of, notes_on_unused, split_named

NAME = "PDEArena"


def recognises(file: File) -> bool:
    """Whether all the file's groups are splits that hold the arrays of one of PDEArena's problems."""
    groups = file.archive.groups()
    return bool(groups) and all(name in ("train", "valid", "test") and _reader(group) for name, group in groups.items())


def read(file: File, options: ImportOptions) -> list[Recording]:
    """A recording for each split's group."""
    recordings = []
    for name, group in file.archive.groups().items():
        recording = _READERS[_reader(group)](file.path, group)
        if "dt" in group.arrays:  # the spacing of t is not the step
            recording.times = group.arrays["dt"].numbers().astype(float)[:, None] * np.arange(recording.frames)
        used = [*(field.array_name for field in recording.fields), *recording.params, *recording.coordinates, "dt"]
        recording.notes += notes_on_unused(group, used)
        recording.notes += notes_on_unused(file.archive, (path for path in file.archive.arrays if "/" in path))
        recording.split = split_named(name)
        recordings.append(recording)
    return recordings


def _reader(group: Archive) -> str:
    """The key in `_READERS` that fits the group's arrays; empty if none does."""
    return next((key for key in _READERS if any(name.startswith(key) for name in group.arrays)), "")


def _smoke(path: Path, group: Archive) -> Recording:
    arrays = {name: group.arrays[name] for name in ("u", "vx", "vy") if name in group.arrays}
    fields = [Field(name, (Part(Labelled(path, name, a, (SAMPLE, TIME, "x", "y"))),)) for name, a in arrays.items()]
    recording = Recording(path, fields, boundaries=dict.fromkeys("xy", "zero_flux"))
    recording.notes.append("u is smoke, not a velocity.")
    for axis, size in recording.space.items():
        if axis in group.arrays:  # from edge to edge, though the values lie at cell centres
            first, last = group.arrays[axis].numbers()[[0, -1]].astype(float)
            recording.coordinates[axis] = first + (np.arange(size) + 0.5) * (last - first) / size
    recording.params = {name: group.arrays[name].numbers() for name in ("buo_x", "buo_y") if name in group.arrays}
    return recording


def _maxwell(path: Path, group: Archive) -> Recording:
    axes = (SAMPLE, TIME, *"xyz", FIELD)
    arrays = [Labelled(path, name, group.arrays[name], axes) for name in ("d_field", "h_field")]
    return Recording(path, [field for array in arrays for field in fields_of(array, suffixes="xyz")])


def _kuramoto_sivashinsky(path: Path, group: Archive) -> Recording:
    name, stored = next(item for item in group.arrays.items() if item[0].startswith("pde_"))
    array = Labelled(path, name, stored, (SAMPLE, TIME, *[UNUSED] * stored.shape[2:-1].count(1), "x"))
    recording = Recording(path, [Field("u", (Part(array),))], boundaries={"x": "periodic"})
    recording.params = {name: group.arrays[name].numbers() for name in ("v", "dx") if name in group.arrays}
    if "dx" in recording.params:
        recording.notes.append("Each trajectory has a spacing of its own, which is the parameter dx.")
    return recording


_READERS = {"vx": _smoke, "d_field": _maxwell, "pde_": _kuramoto_sivashinsky}

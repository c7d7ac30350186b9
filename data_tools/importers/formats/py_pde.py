"""The files of py-pde's FileStorage, whose attributes describe the grid and the fields as JSON."""

import json
from typing import Any

import numpy as np

from data_tools.importers.file import File
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, TIME, ImportOptions
from data_tools.importers.recording import Recording, fields_of, notes_on_unused

NAME = "py-pde"
_RANKS = {"ScalarField": 0, "VectorField": 1, "Tensor2Field": 2}
# A curved grid's axes, and the number of directions that a vector on it has.
_CURVED = {"PolarSymGrid": ("r", 2), "SphericalSymGrid": ("r", 3), "CylindricalSymGrid": ("rz", 3)}


def recognises(file: File) -> bool:
    """Whether the file has py-pde's arrays, and its description of them."""
    return "field_attributes" in file.archive.root and {"data", "times"} <= file.archive.arrays.keys()


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording, with a field for each component of each of py-pde's fields."""
    archive = file.archive
    described = _decoded(archive.root["field_attributes"])
    members = [_decoded(member) for member in described["fields"]] if "fields" in described else [described]
    grid = members[0]["grid"]
    axes, directions = _CURVED.get(grid["class"], ("xyz"[: len(grid["shape"])], len(grid["shape"])))
    frames = int(archive.root.get("data_length", archive.arrays["times"].size))  # more may have been set aside
    data = archive.arrays["data"].cut(0, 0, frames)
    recording = Recording(file.path, [], times=archive.arrays["times"].numbers()[:frames])
    recording.notes += notes_on_unused(archive, ["data", "times"])
    first = 0
    for number, member in enumerate(members):
        components = directions ** _RANKS[member["class"]]
        values = data.cut(1, first, first + components) if "fields" in described else data
        first += components
        name = member.get("label") or (f"field_{number}" if len(members) > 1 else "data")
        meanings = (TIME, *[FIELD] * (values.ndim - 1 - len(axes)), *axes)
        recording.fields += fields_of(Labelled(file.path, name, values, meanings))
    for axis, size, (low, high), is_periodic in zip(axes, grid["shape"], *_extent(grid), strict=True):
        recording.coordinates[axis] = low + (np.arange(size) + 0.5) * (high - low) / size
        recording.boundaries[axis] = "periodic" if is_periodic else "open"
    if grid["class"] in _CURVED:
        recording.notes.append(f"The {grid['class']} is taken as a plane, so means are not weighted by the radius.")
    return [recording]


def _decoded(attributes: str | dict[str, Any]) -> dict[str, Any]:
    """Parse py-pde's attributes, which are JSON whose every value is JSON again."""
    outer = json.loads(attributes) if isinstance(attributes, str) else attributes
    return {name: json.loads(value) for name, value in outer.items()}


def _extent(grid: dict[str, Any]) -> tuple[list[Any], list[bool]]:
    """The two ends of each axis, and whether it is periodic."""
    if "radius" not in grid:
        return grid.get("bounds") or [(0, size) for size in grid["shape"]], grid["periodic"]
    radii = grid["radius"] if isinstance(grid["radius"], list) else (0, grid["radius"])
    return ([radii, grid["bounds_z"]], [False, grid["periodic_z"]]) if "bounds_z" in grid else ([radii], [False])

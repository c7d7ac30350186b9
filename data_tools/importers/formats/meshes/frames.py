"""Make a recording of frames that each have points, cells and values on them, whichever library read them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Key, Stored, is_numeric
from data_tools.importers.options import FIELD, POINT, TIME, ImportOptions
from data_tools.importers.recording import Labelled, Recording, vector_fields_of
from data_tools.importers.scattered import Lattice, lattice_of, mesh_of

# The simplices that a cell's first corners are cut into, for the shapes of each dimension.
_SIMPLICES: list[dict[str, list[list[int]]]] = [
    {
        "tetra": [[0, 1, 2, 3]],
        "pyramid": [[0, 1, 2, 4], [0, 2, 3, 4]],
        "wedge": [[0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5]],
        "hexahedron": [[0, 1, 2, 6], [0, 2, 3, 6], [0, 3, 7, 6], [0, 7, 4, 6], [0, 4, 5, 6], [0, 5, 1, 6]],
    },
    {"triangle": [[0, 1, 2]], "quad": [[0, 1, 2], [0, 2, 3]]},
    {"line": [[0, 1]]},
]


class Cells(NamedTuple):
    """Consecutive cells of one shape."""

    type: str  # as meshio names it: "triangle", or "triangle6" with points within its edges
    data: np.ndarray  # (cell, corner)


class MeshFrame(NamedTuple):
    """One frame. It has `points` and `cells`; or, if it is a rectangular grid, `axes`, along which x is quickest."""

    time: float | None
    point_data: Mapping[str, np.ndarray]
    cell_data: Mapping[str, np.ndarray]
    points: np.ndarray = np.empty((0, 3))
    cells: Sequence[Cells] = ()
    axes: Sequence[np.ndarray] = ()


def recording_of(
    path: Path, count: int, frame_at: Callable[[int], MeshFrame], options: ImportOptions, prefers_grid: bool = False
) -> Recording:
    """Make a recording of `count` frames, which `frame_at` reads when they are needed.

    It has the fields on the points; or those on the cells, if --fields names them or there are no others.
    With `prefers_grid`, or with --geometry plane, points that fill a rectangular grid are taken as one.
    """
    wanted = range(count)[options.frames] or range(count)
    first = frame_at(wanted[0])
    recording = Recording(path, [], is_frame=count == 1)
    on_points, on_cells = (_values(data) for data in (first.point_data, first.cell_data))
    is_on_cells = not on_points or (any(map(options.names, on_cells)) and not any(map(options.names, on_points)))
    if not (names := on_cells if is_on_cells else on_points):
        remedy = "It needs the solution: import the files that the solver wrote, such as a .vtu for each time."
        raise OpmixError(f"{path} is a mesh of {len(first.points)} points with no fields on it. {remedy}")
    for name in (on_points if is_on_cells else on_cells).keys() - names.keys():
        where = "points" if is_on_cells else "cells"
        recording.notes.append(f"{name} is on the {where}, and is left out (--fields {name}).")
    if is_on_cells:
        recording.notes.append("The fields are on the cells, whose centres are taken as the points.")
    lattice = _place(recording, first, is_on_cells, prefers_grid or options.geometry == "plane")

    def read_frame(name: str, index: int) -> np.ndarray:
        frame = frame_at(index) if index in wanted else first  # a frame that is read only ahead may be flawed
        if not all(map(np.array_equal, (frame.points, *frame.axes), (first.points, *first.axes))):
            raise OpmixError(
                f"{path}: frame {index} has another mesh than frame {wanted[0]}. Take a part with --frames."
            )
        if name not in (data := frame.cell_data if is_on_cells else frame.point_data):
            raise OpmixError(f"{path}: frame {index} has no {name}. Choose the fields that all have, with --fields.")
        values = data[name].reshape(len(data[name]), -1)
        return values if lattice is None else values[lattice.numbers]

    def read_frames(name: str, key: Key) -> np.ndarray:
        return np.stack([read_frame(name, index)[key[1:]] for index in range(count)[key[0]]])

    space = (POINT,) if lattice is None else tuple(lattice.coordinates)
    for name, values in names.items():
        shape = (count, *(values.shape[:1] if lattice is None else lattice.numbers.shape), values.shape[1])
        stored = Stored(shape, values.dtype, functools.partial(read_frames, name), outermost=None)
        array = Labelled(path, name, stored, (TIME, *space, FIELD))
        role = "field" if values.dtype.kind == "f" else "spare"
        recording.fields += vector_fields_of(array, role)
    return recording


def _has_floats(data: Mapping[str, np.ndarray]) -> bool:
    return any(values.dtype.kind == "f" for values in data.values())


def _values(data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The fields, each (point, component). Integers alone are labels, and a name with a colon is a tag of meshio's."""
    numeric = {name: values for name, values in data.items() if ":" not in name and is_numeric(values.dtype)}
    return {name: values.reshape(len(values), -1) for name, values in numeric.items() if _has_floats(numeric)}


def _place(recording: Recording, frame: MeshFrame, is_on_cells: bool, prefers_grid: bool) -> Lattice | None:
    """Give a recording the frame's mesh, and return None; or its grid's coordinates, and return their lattice."""
    lattice: Lattice | None = None
    if frame.axes:
        axes = [(ends[1:] + ends[:-1]) / 2 if is_on_cells and len(ends) > 1 else ends for ends in frame.axes]
        shape = [len(axis) for axis in axes]
        numbers = np.arange(np.prod(shape)).reshape(shape, order="F").squeeze()
        lattice = Lattice({name: axis for name, axis in zip("xyz", axes, strict=True) if len(axis) > 1}, numbers)
    else:
        centres = [frame.points[block.data].mean(1) for block in frame.cells] if is_on_cells else [frame.points]
        positions = np.concatenate(centres)
        lattice = lattice_of(positions) if prefers_grid else None
        if lattice is None:
            if prefers_grid:  # the centres of one layer of cells lie in a plane only to within rounding
                extents = np.ptp(positions, axis=0)
                positions = positions[:, extents > 1e-6 * extents.max()]
            recording.mesh = mesh_of(positions, None if is_on_cells else _simplices(frame.cells))
            return None
    recording.coordinates = dict(lattice.coordinates)
    return lattice


def _simplices(blocks: Sequence[Cells]) -> np.ndarray | None:
    """The cells of the highest dimension, cut into simplices.

    None where cells have points within their edges, which would be left unjoined.
    """
    for shapes in _SIMPLICES:
        if found := [block for block in blocks if block.type.rstrip("0123456789") in shapes]:
            if any(block.type not in shapes for block in found):
                return None
            return np.concatenate([block.data[:, corners] for block in found for corners in shapes[block.type]])
    return None

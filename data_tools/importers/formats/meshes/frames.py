"""Make a recording of frames that each have points, cells and values on them, whichever library read them."""

import functools
import math
import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cachetools
import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.centres import centres_of
from data_tools.geometry.renumbering import matching_order
from data_tools.importers.containers.archive import BLOCK_BYTES, Key, Stored, abridged, is_numeric
from data_tools.importers.formats.meshes.mesh_frame import MeshFrame, is_mark, without_marks
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, POINT, TIME, ImportOptions
from data_tools.importers.recording import Field, Part, Recording, fields_of, vector_fields_of
from data_tools.importers.scattered import Lattice, lattice_of, mesh_at_centres, mesh_of_cells

_BOOKKEEPING = re.compile(r"vtk[A-Z].*|[a-z0-9]+:[a-z_]+")  # the integer tags of VTK and of meshio
_MOST_NAMED = 12
_MOST_CONSTANTS = 9  # in one array of field data, as in a tensor
_Arrays = dict[str, np.ndarray]
# Each field is read by itself, and each frame's file holds them all.
_recent: cachetools.LRUCache[object, _Arrays] = cachetools.LRUCache(
    BLOCK_BYTES, lambda arrays: sum(values.nbytes for values in arrays.values()) + 1024
)


def recording_of(
    path: Path, count: int, frame_at: Callable[[int], MeshFrame], options: ImportOptions, prefers_grid: bool = False
) -> Recording:
    """Make a recording of `count` frames, which `frame_at` reads when they are needed.

    It has the fields on the points; or those on the cells, if --fields names them or there are no others.
    With `prefers_grid`, or with --geometry plane, points that fill a rectangular grid are taken as one.
    """
    wanted = range(count)[options.frames] or range(count)
    first = without_marks(frame_at(wanted[0]))
    if options.fields == {} and not first.point_data:  # only the mesh is wanted, but a recording needs a field
        first = replace(first, point_data={"nothing": np.zeros((len(first.points), 1))})
    recording = Recording(path, [], is_frame=count == 1, notes=list(first.notes))
    is_on_cells, sources = _choose_place(recording, first, options)
    constants = {n: row for n, row in first.constants.items() if row.size <= _MOST_CONSTANTS and n not in sources}
    held = {*_values(first.point_data), *_values(first.cell_data), *constants}
    if others := [name for name in (*first.point_data, *first.cell_data, *first.constants) if name not in held]:
        recording.notes.append(f"No values of a field, and left out: {abridged(others, _MOST_NAMED)}.")
    recording.notes += _notes_on_later_arrays(frame_at, wanted, first)
    if is_on_cells and (inner := _without_lower_cells(first)) is not first:
        recording.notes.append("The values on cells of a lower dimension than the rest, such as walls, are left out.")
        first = inner
    lattice = _place(recording, first, is_on_cells, prefers_grid or options.geometry == "plane")
    series = _Series(path, frame_at, wanted, first if count > 1 else None, is_on_cells, lattice)
    space = (POINT,) if lattice is None else tuple(lattice.coordinates)
    sizes = recording.mesh.shape if recording.mesh else tuple(map(len, recording.coordinates.values()))
    arrays = _values(first.cell_data if is_on_cells else first.point_data)
    for name, source in sources.items():
        values = arrays[source]
        shape = (count, *sizes, values.shape[1])
        read = functools.partial(series.read, count, source)
        stored = Stored(shape, values.dtype, read, outermost=None, marks_missing=first.marks_missing)
        role = "field" if values.dtype.kind == "f" else "spare"
        array = Labelled(path, name, stored, (TIME, *space, FIELD))
        recording.fields += _fields(array, role, first.components.get(source, ()))
    for name, row in constants.items():
        stored = Stored((count, row.size), row.dtype, functools.partial(series.read, count, name), outermost=None)
        recording.fields += fields_of(Labelled(path, name, stored, (TIME, FIELD), space), "spare")
    return recording


def _choose_place(recording: Recording, frame: MeshFrame, options: ImportOptions) -> tuple[bool, dict[str, str]]:
    """Whether the arrays on the cells are taken, or those on the points; and for each, its name and the frame's."""
    on_points, on_cells = (_values(data) for data in (frame.point_data, frame.cell_data))
    twins = on_cells.keys() & on_points.keys() if _has_fields(on_points, options) else set()
    sources = {f"cell_{name}" if name in twins else name: name for name in on_cells}
    on_cells = {name: on_cells[source] for name, source in sources.items()}
    usable = [data if _has_fields(data, options) else {} for data in (on_points, on_cells)]
    if not any(usable):
        points = len(frame.points) or math.prod(map(len, frame.axes))
        raise no_fields(recording.path, points, on_points or on_cells)
    is_on_cells = takes_cells(recording.path, usable[0], usable[1], options)
    note_other_place(recording, on_points if is_on_cells else on_cells, is_on_cells)
    return is_on_cells, sources if is_on_cells else {name: name for name in on_points}


def _notes_on_later_arrays(frame_at: Callable[[int], MeshFrame], wanted: range, first: MeshFrame) -> list[str]:
    """Name the arrays that the last frame has and the first lacks. A solver's first often holds only what was set."""

    def names_at(index: int) -> set[str]:
        frame = frame_at(index)
        return {name for name in (*frame.point_data, *frame.cell_data) if not is_mark(name)}

    if len(wanted) == 1 or not (later := names_at(wanted[-1]) - {*first.point_data, *first.cell_data}):
        return []
    start = wanted[bisect_left(wanted, True, key=lambda index: later <= names_at(index))]
    return [f"Not in frame {wanted[0]}, and left out: {', '.join(sorted(later))} (--frames {start}:)."]


def with_static(recording: Recording, names: Collection[str]) -> Recording:
    """The recording, with the first frame of each of these arrays as a static input."""

    def still(field: Field) -> Field:
        array, component, *_ = field.parts[0]
        first = Labelled(array.path, array.name, array.stored.cut(0, 0, 1), array.axes, array.space)
        return replace(field, parts=(Part(first, component),), role="input")

    return replace(recording, fields=[still(one) if one.array_name in names else one for one in recording.fields])


def takes_cells(path: Path, on_points: Collection[str], on_cells: Collection[str], options: ImportOptions) -> bool:
    """Whether the arrays on the cells are taken: if there are no others, or if the options name those."""
    asked = [*(options.fields or {}).values(), *(options.inputs or {}).values()]
    arrays = [name if name in on_points or name in on_cells else name.rpartition("_")[0] for name in asked]
    of_points, of_cells = ([name for name in arrays if name in some] for some in (on_points, on_cells))
    if of_points and of_cells:
        problem = f"{of_points[0]} is on the points, and {of_cells[0]} on the cells."
        raise OpmixError(f"{path}: {problem} A dataset has its values on one or the other, so import them apart.")
    return bool(of_cells) or not on_points


def note_other_place(recording: Recording, left_out: Collection[str], is_on_cells: bool) -> None:
    """Name the arrays that are left out, since a dataset has its values either on the points or on the cells."""
    if names := sorted(left_out):
        where = "points" if is_on_cells else "cells"
        recording.notes.append(f"On the {where}, and left out: {', '.join(names)} (--fields {names[0]}).")
    if is_on_cells:
        recording.notes.append("The fields are on the cells, whose centres are taken as the points.")


def no_fields(path: Path, points: int, labels: Collection[str] = ()) -> OpmixError:
    """The refusal of a mesh that has no fields, or only the arrays of integers called `labels`."""
    remedy = "It needs the solution: import the files that the solver wrote, such as a .vtu for each time."
    if labels:
        remedy += f" Or, if its integers are no labels, give --fields {','.join(labels)}."
    return OpmixError(f"{path} is a mesh of {points} points with no fields on it. {remedy}")


class _Series:
    """Reads the values of frames at the points of the first, however each numbers its own."""

    def __init__(
        self,
        path: Path,
        frame_at: Callable[[int], MeshFrame],
        wanted: range,
        first: MeshFrame | None,
        is_on_cells: bool,
        lattice: Lattice | None,
    ) -> None:
        """`first` is None if there is no other frame, so that a file for each frame keeps nothing in memory."""
        self._path = path
        self._frame_at = frame_at
        self._wanted = wanted
        self._first = first
        self._is_on_cells = is_on_cells
        self._lattice = lattice

    def read(self, count: int, name: str, key: Key) -> np.ndarray:
        """A part of an array that has `count` frames."""
        parts = []
        for index in range(count)[key[0]]:
            # A frame that is read only ahead may be flawed.
            arrays = self._arrays(index if index in self._wanted else self._wanted[0])
            if name not in arrays:
                remedy = "Choose the fields that all have, with --fields."
                raise OpmixError(f"{self._path}: frame {index} has no {name}. {remedy}")
            parts.append(arrays[name][key[1:]])
        return np.stack(parts)

    @cachetools.cached(_recent)
    def _arrays(self, index: int) -> _Arrays:
        frame = without_marks(self._frame_at(index))
        frame = _without_lower_cells(frame) if self._is_on_cells else frame
        order = self._order(frame, index)
        if self._lattice is not None:
            order = self._lattice.numbers if order is None else order[self._lattice.numbers]
        arrays = _values(frame.cell_data if self._is_on_cells else frame.point_data)
        constants = {name: row.ravel() for name, row in frame.constants.items()}
        return constants | {name: values if order is None else values[order] for name, values in arrays.items()}

    def _order(self, frame: MeshFrame, index: int) -> np.ndarray | None:
        """The order that puts a frame's values at the first's points; None if they are there."""
        if (first := self._first) is None:
            return None
        ours, theirs = ([block.points for block in one.cells] for one in (frame, first))
        same_cells = len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
        same_axes = len(frame.axes) == len(first.axes) and all(map(np.array_equal, frame.axes, first.axes))
        if same_axes and np.array_equal(frame.points, first.points) and (same_cells or not self._is_on_cells):
            return None
        if frame.axes or first.axes:
            order = None
        elif self._is_on_cells:
            order = matching_order(centres_of(frame.points, frame.cells), centres_of(first.points, first.cells))
        else:
            order = matching_order(frame.points, first.points, ours, theirs)
        if order is None:
            start = self._wanted[0]
            has_moved = same_cells and frame.points.shape == first.points.shape and not frame.axes
            problem = "has moved the points of" if has_moved else "has another mesh than"
            remedy = f"A trajectory has one mesh, so take a part, as with --frames {start}:{index}."
            raise OpmixError(f"{self._path}: frame {index} {problem} frame {start}. {remedy}")
        return order


def _values(data: Mapping[str, np.ndarray]) -> _Arrays:
    """The arrays of numbers, each (point, component), less the tags of the library that read them."""
    return {
        name: values.reshape(len(values), -1)
        for name, values in data.items()
        if is_numeric(values.dtype) and not (values.dtype.kind != "f" and _BOOKKEEPING.fullmatch(name))
    }


def _has_fields(data: Mapping[str, np.ndarray], options: ImportOptions) -> bool:
    """Whether any array is a field. Integers are labels, unless an option names them."""
    return any(values.dtype.kind == "f" or options.names(name) for name, values in data.items())


def _fields(array: Labelled, role: str, labels: Sequence[str]) -> list[Field]:
    """The fields of an array, named after its components where the file labels those."""
    are_usual = "xyz".startswith("".join(labels).lower()) or all(map(str.isdigit, labels))
    if are_usual or not all(labels) or len(set(labels)) != array.components:
        return vector_fields_of(array, role)
    return fields_of(array, role, labels)


def _without_lower_cells(frame: MeshFrame) -> MeshFrame:
    dimension = frame.dimension
    is_highest = [block.dimension == dimension for block in frame.cells]
    return frame if all(is_highest) else frame.with_cells(np.repeat(is_highest, [len(b.points) for b in frame.cells]))


def _place(recording: Recording, frame: MeshFrame, is_on_cells: bool, prefers_grid: bool) -> Lattice | None:
    """Give a recording the frame's mesh, and return None; or its grid's coordinates, and return their lattice."""
    lattice: Lattice | None = None
    if frame.axes:
        axes = [(ends[1:] + ends[:-1]) / 2 if is_on_cells and len(ends) > 1 else ends for ends in frame.axes]
        shape = [len(axis) for axis in axes]
        numbers = np.arange(np.prod(shape)).reshape(shape, order="F").squeeze()
        lattice = Lattice({name: axis for name, axis in zip("xyz", axes, strict=True) if len(axis) > 1}, numbers)
    elif prefers_grid:
        lattice = lattice_of(centres_of(frame.points, frame.cells) if is_on_cells else frame.points)
    if lattice is not None:
        recording.coordinates = dict(lattice.coordinates)
    elif is_on_cells:
        recording.mesh = mesh_at_centres(frame.points, frame.cells, frame.cells, None)
    else:
        recording.mesh = mesh_of_cells(frame.points, frame.cells)
    return lattice

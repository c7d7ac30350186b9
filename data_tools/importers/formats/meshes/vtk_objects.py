"""Run one of VTK's readers, and turn the data object that it gives into a frame."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from vtkmodules import vtkCommonCore, vtkFiltersCore
from vtkmodules.util.numpy_support import vtk_to_numpy

from data_tools.geometry.simplices import Cells
from data_tools.importers.formats.meshes.mesh_frame import MeshFrame, copies_among
from data_tools.importers.formats.meshes.pieces import joined

# VTK's numbers for each shape: the linear one, and those of a higher order.
_NUMBERS = {
    "line": (3, 21, 35, 68, 75),
    "polyline": (4,),
    "triangle": (5, 22, 34, 69, 76),
    "strip": (6,),
    "polygon": (7,),
    "pixel": (8,),
    "voxel": (11,),
    "quad": (9, 23, 28, 30, 70, 77),
    "tetra": (10, 24, 71, 78),
    "hexahedron": (12, 25, 29, 33, 72, 79),
    "wedge": (13, 26, 31, 32, 73, 80),
    "pyramid": (14, 27, 37, 74, 81),
    "polyhedron": (15, 16, 41, 42),
}
_SHAPE_OF = {number: shape for shape, numbers in _NUMBERS.items() for number in numbers}
_ORDERS = {13: [0, 2, 1, 3, 5, 4]}  # a wedge turns the other way than in other formats
_TIMES = ("TimeValue", "TIME", "Time", "time")


@contextmanager
def errors_raised() -> Iterator[None]:
    """Raise VTK's first error in the block as a ValueError, at its end. VTK itself only prints it, and goes on."""
    usual = vtkCommonCore.vtkOutputWindow.GetInstance()
    messages = vtkCommonCore.vtkStringOutputWindow()
    vtkCommonCore.vtkOutputWindow.SetInstance(messages)
    vtkCommonCore.vtkLogger.SetStderrVerbosity(vtkCommonCore.vtkLogger.VERBOSITY_OFF)
    try:
        yield
    finally:
        vtkCommonCore.vtkOutputWindow.SetInstance(usual)
    if found := re.search(r"(?:ERROR: |Generic Warning: )In .*\n(?:vtk\w+ \(\w+\): )?(.*)", messages.GetOutput() or ""):
        raise ValueError(found[1])


def at_step(reader: Any, index: int) -> Any:
    """One step of an XML file whose reader has read the first.

    Only then does VTK fill in the arrays of another step. But it then has the cells twice, so the first's are kept.
    """
    data = reader.GetOutput().NewInstance()
    data.DeepCopy(reader.GetOutput())
    reader.SetTimeStep(index)
    reader.Update()
    later = reader.GetOutput()
    data.GetPointData().ShallowCopy(later.GetPointData())
    data.GetCellData().ShallowCopy(later.GetCellData())
    if data.IsA("vtkPointSet"):
        data.SetPoints(later.GetPoints())
    return data


def frame_of(pieces: Sequence[Any], are_parts: bool = False) -> MeshFrame:
    """The frame that some data objects make up. If they `are_parts` of one mesh, shared points are joined."""
    leaves = [leaf for piece in pieces for leaf in _leaves(piece)]
    if not leaves:
        raise ValueError("it holds no points")
    constants = {name: values for one in (*leaves, *pieces) for name, values in _arrays(one.GetFieldData()).items()}
    clock = next((name for name in _TIMES if name in constants), None)
    time = float(constants.pop(clock).flat[0]) if clock else None
    if len(leaves) == 1 and (axes := _axes(leaves[0])):
        frame = replace(_values_of(leaves[0]), axes=axes)
    else:
        meshes = list(map(_mesh_of, leaves))
        has_copies = copies_among(meshes[0].point_data, len(meshes[0].points)).any()  # as a file of several pieces has
        frame = joined(meshes) if are_parts or has_copies or len(meshes) > 1 else meshes[0]
        if len(leaves) > 1 or not leaves[0].IsA("vtkUnstructuredGrid"):  # in the order that VTK gives on joining
            on_points, on_cells = (dict(sorted(data.items())) for data in (frame.point_data, frame.cell_data))
            frame = replace(frame, point_data=on_points, cell_data=on_cells)
    return replace(frame, time=time, constants=constants)


def _values_of(data: Any) -> MeshFrame:
    """A frame of a data set's arrays, with no points yet."""
    groups = (data.GetPointData(), data.GetCellData(), data.GetFieldData())
    arrays = [group.GetAbstractArray(at) for group in groups for at in range(group.GetNumberOfArrays())]
    components = {
        array.GetName(): [array.GetComponentName(at) or "" for at in range(array.GetNumberOfComponents())]
        for array in arrays
        if array.HasAComponentName()
    }
    texts = [array.GetName() for array in arrays if not array.IsNumeric()]
    notes = [f"Not numbers, and left out: {', '.join(texts)}."] if texts else []
    return MeshFrame(None, _arrays(groups[0]), _arrays(groups[1]), components=components, notes=notes)


def _mesh_of(data: Any) -> MeshFrame:
    """A data set of any kind, as points and cells."""
    grid = data
    if not data.IsA("vtkUnstructuredGrid"):
        bare = data.NewInstance()
        bare.CopyStructure(data)
        for group in (bare.GetPointData(), bare.GetCellData()):  # or hidden cells would lose their points
            group.Initialize()
        grid = vtkFiltersCore.vtkAppendFilter()(bare)
    return replace(_values_of(data), points=vtk_to_numpy(grid.GetPoints().GetData()).copy(), cells=_cells(grid))


def _leaves(data: Any) -> Iterator[Any]:
    """The data sets that have points, within a data object that may be composite."""
    if data is not None and data.IsA("vtkCompositeDataSet"):
        blocks = data.NewIterator()
        blocks.InitTraversal()
        while not blocks.IsDoneWithTraversal():
            yield from _leaves(blocks.GetCurrentDataObject())
            blocks.GoToNextItem()
    elif data is not None and data.GetNumberOfPoints():
        yield data


def _arrays(data: Any) -> dict[str, np.ndarray]:
    """The numeric arrays, by name."""
    arrays = filter(None, map(data.GetArray, range(data.GetNumberOfArrays())))
    return {array.GetName() or "u": vtk_to_numpy(array).copy() for array in arrays if array.GetNumberOfTuples()}


def _axes(data: Any) -> list[np.ndarray]:
    """The three coordinates of a grid that is aligned with the axes; none for anything else."""
    if data.IsA("vtkRectilinearGrid"):
        return [vtk_to_numpy(getattr(data, f"Get{axis}Coordinates")()).copy() for axis in "XYZ"]
    if data.IsA("vtkImageData") and data.GetDirectionMatrix().IsIdentity():
        ranges = np.reshape(data.GetExtent(), (3, 2))
        placed = zip(data.GetOrigin(), data.GetSpacing(), ranges, strict=True)
        return [origin + spacing * np.arange(first, last + 1) for origin, spacing, (first, last) in placed]
    return []


def take_owners_values(whole: Any, pieces: Sequence[Any]) -> None:
    """Give a structured grid the values of the pieces that own them. VTK's reader may have taken a ghost's."""
    outer = np.reshape(whole.GetExtent(), (3, 2))
    for piece, (group, extra) in itertools.product(pieces, (("GetPointData", 1), ("GetCellData", 0))):
        inner = np.reshape(piece.GetExtent(), (3, 2))
        shape, sizes = (np.maximum(extent[:, 1] - extent[:, 0] + extra, 1) for extent in (outer, inner))
        places = np.indices(sizes).reshape(3, -1, order="F") + (inner[:, :1] - outer[:, :1])
        arrays = _arrays(getattr(piece, group)())
        is_owned = ~copies_among(arrays, sizes.prod())
        numbers = np.ravel_multi_index(tuple(places[:, is_owned]), shape, order="F")
        for name, values in arrays.items():
            if (array := getattr(whole, group)().GetArray(name)) is not None:
                vtk_to_numpy(array)[numbers] = values[is_owned]


def _cells(grid: Any) -> list[Cells]:
    """An unstructured grid's cells in blocks of one shape."""
    if not grid.GetNumberOfCells():
        return []
    offsets = vtk_to_numpy(grid.GetCells().GetOffsetsArray())
    corners = vtk_to_numpy(grid.GetCells().GetConnectivityArray())
    types = vtk_to_numpy(grid.GetCellTypes())
    sizes = np.diff(offsets)
    changes = np.flatnonzero((np.diff(types) != 0) | (np.diff(sizes) != 0)) + 1
    blocks = []
    for first, stop in itertools.pairwise([0, *changes, len(types)]):
        points = corners[offsets[first] : offsets[stop]].reshape(stop - first, -1).astype(np.int64)
        number = int(types[first])
        blocks.append(Cells(_SHAPE_OF.get(number, "other"), points[:, _ORDERS.get(number, slice(None))]))
    return blocks

"""Run one of VTK's readers, and turn the data object that it gives into a frame."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from vtkmodules import vtkCommonCore, vtkFiltersCore
from vtkmodules.util.numpy_support import vtk_to_numpy

from data_tools.importers.formats.meshes.frames import Cells, MeshFrame

# Each shape, its corners in meshio's order, and VTK's numbers for it: the linear one, and those of a higher order.
_SHAPES = (
    ("line", (0, 1), (3, 21, 68)),
    ("triangle", (0, 1, 2), (5, 22, 34, 69)),
    ("quad", (0, 1, 2, 3), (9, 23, 28, 70)),
    ("quad", (0, 1, 3, 2), (8,)),  # a pixel
    ("tetra", (0, 1, 2, 3), (10, 24, 71)),
    ("hexahedron", tuple(range(8)), (12, 25, 29, 72)),
    ("hexahedron", (0, 1, 3, 2, 4, 5, 7, 6), (11,)),  # a voxel
    ("wedge", (0, 2, 1, 3, 5, 4), (13, 26, 32, 73)),
    ("pyramid", tuple(range(5)), (14, 27, 74)),
)
_SHAPE_OF = {number: (name, corners) for name, corners, numbers in _SHAPES for number in numbers}
_SAME_POINT = 1e-10  # of the diagonal: each process rounds the positions of its own points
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


def frame_of(pieces: Sequence[Any], are_parts: bool = False) -> MeshFrame:
    """The frame that some data objects make up. If they `are_parts` of one mesh, shared points are joined."""
    leaves = [leaf for piece in pieces for leaf in _leaves(piece)]
    if not leaves:
        raise ValueError("it holds no points")
    numbers = {name: values for one in (*leaves, *pieces) for name, values in _arrays(one.GetFieldData()).items()}
    time = next((float(numbers[name].flat[0]) for name in _TIMES if name in numbers), None)
    whole = leaves[0]
    if len(leaves) == 1 and (axes := _axes(whole)):
        return MeshFrame(time, _arrays(whole.GetPointData()), _arrays(whole.GetCellData()), axes=axes)
    if are_parts or len(leaves) > 1 or not whole.IsA("vtkUnstructuredGrid"):
        whole = _joined(leaves, merge=are_parts or len(leaves) > 1)
    points = vtk_to_numpy(whole.GetPoints().GetData()).copy()
    return MeshFrame(time, _arrays(whole.GetPointData()), _arrays(whole.GetCellData()), points, _cells(whole))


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
    """The numeric arrays, less VTK's own bookkeeping."""
    arrays = filter(None, map(data.GetArray, range(data.GetNumberOfArrays())))
    named = {array.GetName() or "u": array for array in arrays}
    return {name: vtk_to_numpy(array).copy() for name, array in named.items() if not name.startswith("vtk")}


def _axes(data: Any) -> list[np.ndarray]:
    """The three coordinates of a grid that is aligned with the axes; none for anything else."""
    if data.IsA("vtkRectilinearGrid"):
        return [vtk_to_numpy(getattr(data, f"Get{axis}Coordinates")()).copy() for axis in "XYZ"]
    if data.IsA("vtkImageData") and data.GetDirectionMatrix().IsIdentity():
        ranges = np.reshape(data.GetExtent(), (3, 2))
        placed = zip(data.GetOrigin(), data.GetSpacing(), ranges, strict=True)
        return [origin + spacing * np.arange(first, last + 1) for origin, spacing, (first, last) in placed]
    return []


def _joined(leaves: Sequence[Any], merge: bool) -> Any:
    """One unstructured grid, without the cells that a process only borrowed from its neighbours."""
    appended = vtkFiltersCore.vtkAppendFilter()
    for leaf in leaves:
        if leaf.IsA("vtkUnstructuredGrid"):
            leaf.RemoveGhostCells()
        appended.AddInputData(leaf)
    appended.Update()
    whole = appended.GetOutput()
    # Where no two cells share a point, as with discontinuous elements, points that coincide have values of their own.
    if (
        not merge
        or whole.GetCells() is None
        or whole.GetCells().GetNumberOfConnectivityIds() <= whole.GetNumberOfPoints()
    ):
        return whole
    merged = vtkFiltersCore.vtkStaticCleanUnstructuredGrid()
    merged.SetInputData(whole)
    merged.SetTolerance(_SAME_POINT)
    merged.ProduceMergeMapOn()
    merged.Update()
    _keep_owners_values(whole, merged.GetOutput())
    return merged.GetOutput()


def _keep_owners_values(whole: Any, merged: Any) -> None:
    """Give each merged point the values of the process that owns it, since another's copy may be out of date."""
    if (ghosts := whole.GetPointGhostArray()) is not None:
        places = vtk_to_numpy(merged.GetFieldData().GetArray("PointMergeMap"))
        is_owned = (vtk_to_numpy(ghosts) == 0) & (places >= 0)
        for name, values in _arrays(whole.GetPointData()).items():
            if (array := merged.GetPointData().GetArray(name)) is not None:
                vtk_to_numpy(array)[places[is_owned]] = values[is_owned]


def _cells(grid: Any) -> list[Cells]:
    """An unstructured grid's cells in blocks of one shape, with meshio's names and order of corners."""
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
        name, order = _SHAPE_OF.get(int(types[first]), ("other", ()))
        is_linear = len(order) == points.shape[1]
        blocks.append(Cells(name, points[:, order]) if is_linear else Cells(f"{name}{points.shape[1]}", points))
    return blocks

"""Write one trajectory's forecast for ParaView: a .pvd file, and beside it a folder with a file for each frame."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from data_tools.errors import OpmixError
from data_tools.forecasts.layout import Contents
from data_tools.geometry.domain import Domain, Grid, Sphere
from data_tools.importers.file import require_extra
from data_tools.outputs import Output, Writer

_CELL_TYPES = {2: 3, 3: 5, 4: 10}  # VTK's numbers for a line, a triangle and a tetrahedron, by their corners


def frames_output(path: Path, writer: Writer) -> Output:
    """The folder in which the frames of a .pvd file lie."""
    return Output(path.with_name(f"{path.stem}_frames"), writer, parts=["[0-9]" * 6 + "*.vt[ru]"])


@contextmanager
def vtk_series(
    path: Path, writer: Writer, contents: Contents, attrs: Mapping[str, str]
) -> Iterator[Callable[[int, np.ndarray, np.ndarray], None]]:
    """Yield `write(first frame, values, numbers)`, for values (time, field, *space).

    The numbers (time, number) are each field's error, and then the contents' series.
    """
    domain = contents.description.domain
    if len(contents.times) > 1:
        raise OpmixError(f"{path} can show one trajectory, and there are {len(contents.times)}. Give --trajectories 0.")
    if not domain.shape:
        raise OpmixError(f"{path} needs fields in space, and these are time series. Write .nc, .h5 or .zarr.")
    require_extra(path, "vtkmodules", "vtk")
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkIOXML import vtkXMLDataSetWriter

    from data_tools.importers.formats.meshes.vtk_objects import errors_raised

    data = _data_object(domain)
    frame_writer = vtkXMLDataSetWriter()
    frame_writer.SetInputData(data)
    suffix = ".vtr" if isinstance(domain, Grid | Sphere) else ".vtu"
    frames = frames_output(path, writer)
    folder = frames.path
    arrays = _arrays(list(contents.fields))
    of_frames = [*(f"{name}_error" for name in contents.fields), *contents.series]
    with Output(path, writer).writing_alone() as draft, frames.writing_alone() as draft_folder:
        draft_folder.mkdir()

        def write(first: int, values: np.ndarray, numbers: np.ndarray) -> None:
            if isinstance(domain, Sphere):  # longitude is x, and latitude rises
                values = values[:, :, ::-1].swapaxes(2, 3)
            for number, frame in enumerate(values, first):
                by_point = frame.T.reshape(-1, len(frame))  # VTK's first axis is the quickest
                for name, channels in arrays.items():
                    array = numpy_to_vtk(np.ascontiguousarray(by_point[:, channels]), deep=True)
                    array.SetName(name)
                    data.GetPointData().AddArray(array)
                for name, value in zip(of_frames, numbers[number - first], strict=True):
                    array = numpy_to_vtk(np.array([value]), deep=True)
                    array.SetName(name)
                    data.GetFieldData().AddArray(array)
                frame_writer.SetFileName(str(draft_folder / f"{number:06d}{suffix}"))
                try:
                    with errors_raised():
                        frame_writer.Write()
                except ValueError as error:
                    raise OpmixError(f"{folder} could not be written: {error}") from None

        yield write
        root = ElementTree.Element("VTKFile", {"type": "Collection", "version": "0.1", **attrs})
        collection = ElementTree.SubElement(root, "Collection")
        for number, time in enumerate(contents.times[0].tolist()):
            ElementTree.SubElement(
                collection, "DataSet", timestep=repr(time), file=f"{folder.name}/{number:06d}{suffix}"
            )
        ElementTree.indent(root)
        ElementTree.ElementTree(root).write(draft, encoding="utf-8", xml_declaration=True)


def _arrays(fields: Sequence[str]) -> dict[str, list[int]]:
    """The channels of each array. Fields such as u_x and u_y make one vector, u."""
    arrays = {}
    for place, name in enumerate(fields):
        stem = re.sub(r"_[xyz]$", "", name)
        components = [f"{stem}_{axis}" for axis in "xyz" if f"{stem}_{axis}" in fields]
        if components[:2] == [f"{stem}_x", f"{stem}_y"] and stem and stem not in fields:
            arrays[stem] = [fields.index(component) for component in components]
        else:
            arrays[name] = [place]
    return arrays


def _data_object(domain: Domain) -> Any:
    """The domain as VTK's rectilinear or unstructured grid, with no fields yet."""
    from vtkmodules import vtkCommonCore, vtkCommonDataModel
    from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray

    if isinstance(domain, Grid | Sphere):
        if isinstance(domain, Grid):
            axes = [axis.points() for axis in domain.axes]
        else:
            axes = [np.degrees(domain.longitudes()), 90 - np.degrees(domain.colatitudes())[::-1]]
        axes += [np.zeros(1)] * (3 - len(axes))
        grid = vtkCommonDataModel.vtkRectilinearGrid()
        grid.SetDimensions(*map(len, axes))
        for name, values in zip("XYZ", axes, strict=True):
            getattr(grid, f"Set{name}Coordinates")(numpy_to_vtk(values, deep=True))
        return grid
    points = vtkCommonCore.vtkPoints()
    points.SetData(numpy_to_vtk(np.pad(domain.positions, [(0, 0), (0, 3 - domain.positions.shape[1])]), deep=True))
    cells = vtkCommonDataModel.vtkCellArray()
    cells.SetData(domain.cells.shape[1], numpy_to_vtkIdTypeArray(domain.cells.ravel(), deep=True))
    mesh = vtkCommonDataModel.vtkUnstructuredGrid()
    mesh.SetPoints(points)
    mesh.SetCells(_CELL_TYPES[domain.cells.shape[1]], cells)
    return mesh

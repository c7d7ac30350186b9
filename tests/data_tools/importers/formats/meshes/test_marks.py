"""What VTK's files mark as hidden or as a ghost is no data, and every other array is taken or named."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkFiltersCore, vtkFiltersGeometry, vtkIOLegacy, vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.util.vtkAlgorithm import VTKPythonAlgorithmBase
from vtkmodules.vtkIOHDF import vtkHDFWriter

from opmix import Grid
from tests.support.importing import WHOLE
from tests.support.meshes import area, assert_truth, in_3d, places_of, truth
from tests.support.vtk import points_of, with_arrays

JUNK = 1e9


def image(first=0, last=5):
    return vtkCommonDataModel.vtkImageData(extent=(first, last, 0, 4, 0, 0))


def unstructured(data):
    return vtkFiltersCore.vtkAppendFilter()(data)


def centres(data):
    return points_of(vtkFiltersCore.vtkCellCenters()(data))


def with_cell_arrays(data, **arrays):
    for name, values in arrays.items():
        data.GetCellData().AddArray(array := numpy_to_vtk(values, deep=True))
        array.SetName(name)
    return data


def saved(data, path):
    if path.suffix == ".vtk":
        writer = vtkIOLegacy.vtkDataSetWriter(file_version=42)
    else:
        writer = vtkIOXML.vtkXMLMultiBlockDataWriter() if path.suffix == ".vtm" else vtkIOXML.vtkXMLDataSetWriter()
    writer.SetInputData(data)
    writer.SetFileName(str(path))
    assert writer.Write()
    return path


@pytest.mark.parametrize(
    ("suffix", "name", "usual", "marked"),
    [
        ("vti", "vtkGhostType", 0, 2),
        ("vtu", "vtkGhostType", 0, 2),
        ("vtk", "vtkGhostType", 0, 2),
        ("vti", "vtkValidPointMask", 1, 0),
        ("vtu", "IBlank", 1, 0),
    ],
)
def test_a_hidden_point_is_masked_with_its_cells(tmp_path, imported, suffix, name, usual, marked):
    data = unstructured(image()) if suffix == "vtu" else image()
    with_cell_arrays(data, p=truth(centres(data), 0))
    is_hidden = (points_of(data) == (2, 3, 0)).all(1)
    marks = np.where(is_hidden, marked, usual).astype("u1")
    path = saved(
        with_arrays(data, u=np.where(is_hidden, JUNK, truth(points_of(data), 0)), **{name: marks}),
        tmp_path / f"a.{suffix}",
    )
    for field in ("u", "p"):
        dataset = imported(path, "--fields", field)
        places = places_of(dataset.description.domain)
        expected = np.where((np.abs(places - (2, 3)) < 1).all(-1), np.nan, truth(places, 0))
        assert_allclose(dataset[0].fields[0, 0], expected, atol=1e-6)
        assert name in imported.notes


def piece(first, last, owned, name="vtkGhostType", convert=lambda data: data):
    """A part of the image, which owns the cells between the two values of x in `owned`, and has junk elsewhere."""
    data = convert(image(first, last))
    points, middles = points_of(data), centres(data)
    is_ghost, is_ghost_cell = ((places[:, 0] < owned[0]) | (places[:, 0] > owned[1]) for places in (points, middles))
    with_arrays(data, u=np.where(is_ghost, JUNK, truth(points, 0)))
    if name == "vtkGhostType":
        with_arrays(data, vtkGhostType=is_ghost.astype("u1"))
    return with_cell_arrays(
        data, p=np.where(is_ghost_cell, JUNK, truth(middles, 0)), **{name: is_ghost_cell.astype("u1")}
    )


@pytest.mark.parametrize(
    ("suffix", "name"), [("vti", "vtkGhostType"), ("vtu", "avtGhostZones"), ("vtk", "avtGhostZones")]
)
def test_layers_of_ghosts_are_cut_off(tmp_path, imported, suffix, name):
    data = piece(0, 6, (1, 4), name, unstructured if suffix == "vtu" else lambda data: data)
    for field, extent in (("u", (1, 4)), ("p", (1.5, 3.5))):
        dataset = imported(saved(data, tmp_path / f"a.{suffix}"), "--fields", field)
        assert_truth(dataset, [0])
        x = places_of(dataset.description.domain)[..., 0]
        assert (x.min(), x.max()) == pytest.approx(extent)


@pytest.mark.parametrize("kind", ["pvti", "vtm"])
def test_pieces_that_overlap_have_their_owners_values(tmp_path, imported, kind):
    pieces = [piece(0, 5, (0, 3)), piece(1, 6, (3, 6))]
    path = tmp_path / f"a.{kind}"
    if kind == "vtm":
        blocks = vtkCommonDataModel.vtkMultiBlockDataSet()
        for number, data in enumerate(pieces):
            blocks.SetBlock(number, data)
        saved(blocks, path)
    else:
        arrays = '<PDataArray type="Float64" Name="{}"/><PDataArray type="UInt8" Name="vtkGhostType"/>'
        text = f"<PPointData>{arrays.format('u')}</PPointData><PCellData>{arrays.format('p')}</PCellData>"
        for number, data in enumerate(pieces):
            source = saved(data, tmp_path / f"{number}.vti").name
            text += f'<Piece Extent="{" ".join(map(str, data.GetExtent()))}" Source="{source}"/>'
        whole = 'WholeExtent="0 6 0 4 0 0" GhostLevel="2" Origin="0 0 0" Spacing="1 1 1"'
        path.write_text(f'<VTKFile type="PImageData" version="1.0"><PImageData {whole}>{text}</PImageData></VTKFile>')
    for field, count in (("u", 7 * 5), ("p", 6 * 4)):
        dataset = imported(path, "--fields", field)
        assert_truth(dataset, [0])
        assert dataset[0].fields[:].size == count


def test_blocks_that_hold_different_arrays(tmp_path, imported):
    left, right = image(0, 3), image(3, 6)
    wall = vtkCommonDataModel.vtkImageData(extent=(0, 6, 0, 0, 0, 0))
    blocks = vtkCommonDataModel.vtkMultiBlockDataSet()
    blocks.SetBlock(0, with_arrays(wall, shear=np.ones(7)))
    blocks.SetBlock(1, with_arrays(left, u=truth(points_of(left), 0)))
    blocks.SetBlock(2, with_arrays(right, u=truth(points_of(right), 0), heat=points_of(right)[:, 0]))
    dataset = imported(saved(blocks, tmp_path / "a.vtm"))
    assert_truth(dataset, [0], field=1)
    x = dataset.description.domain.positions[:, 0]
    assert_allclose(dataset[0].fields[0, 0], np.where(x < 3, np.nan, x))
    assert area(dataset) == pytest.approx(24) and "shear" in imported.notes


@pytest.mark.parametrize("suffix", ["vti", "vtu"])
@pytest.mark.parametrize("direction", [(1, 0, 0, 0, 1, 0), (0, 1, 0, -1, 0, 0), (0.6, 0.8, 0, -0.8, 0.6, 0)])
def test_an_image_that_is_turned_or_runs_backwards(tmp_path, imported, suffix, direction):
    data = image(1, 5)
    data.SetSpacing(-0.5, 0.25, 1)
    data.SetDirectionMatrix(*direction, 0, 0, 1)
    with_arrays(data, u=truth(points_of(data), 0))
    assert_truth(imported(saved(data if suffix == "vti" else unstructured(data), tmp_path / f"a.{suffix}")), [0])


def test_components_field_data_and_integers_are_taken_or_named(tmp_path, imported):
    data = image()
    values = truth(points_of(data), 0)
    with_arrays(data, q=np.outer(values, [1, 2]), vtkOriginalPointIds=np.arange(30))
    for number, name in enumerate(("rho", "E")):
        data.GetPointData().GetArray("q").SetComponentName(number, name)
    with_cell_arrays(data, material=np.arange(20))
    data.field_data["Re"] = np.array([100.0])
    dataset = imported(path := saved(data, tmp_path / "a.vti"))
    assert isinstance(dataset.description.domain, Grid) and dataset.description.fields == ("q_rho", "q_E")
    assert all(name in imported.notes for name in ("Re", "vtkOriginalPointIds", "(--fields material)"))
    assert (imported(path, "--inputs", "Re")[0].static == 100).all()
    assert_allclose(imported(path, "--fields", "material")[0].fields[0, 0].T.ravel(), np.arange(20))


def test_polygons_and_strips_are_cells(tmp_path, imported):
    squares = vtkFiltersGeometry.vtkGeometryFilter()(image())
    strips = vtkFiltersCore.vtkStripper()(vtkFiltersCore.vtkTriangleFilter()(squares))
    corners = vtkCommonCore.vtkPoints()
    corners.SetData(numpy_to_vtk(in_3d(np.array([(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2.0)])), deep=True))
    ell = vtkCommonDataModel.vtkPolyData(points=corners)
    ell.SetPolys(polygons := vtkCommonDataModel.vtkCellArray())
    polygons.InsertNextCell(6, [1, 2, 3, 4, 5, 0])
    for data, size in ((strips, 20), (ell, 3)):
        dataset = imported(saved(with_arrays(data, u=truth(points_of(data), 0)), tmp_path / "a.vtp"))
        assert area(dataset) == pytest.approx(size)


class Steps(VTKPythonAlgorithmBase):
    TIMES = (0.5, 1, 1.5, 2)

    def __init__(self):
        super().__init__(nInputPorts=0, outputType="vtkUnstructuredGrid")

    def RequestInformation(self, request, inputs, outputs):
        outputs.GetInformationObject(0).Set(self.GetExecutive().TIME_STEPS(), self.TIMES, len(self.TIMES))
        outputs.GetInformationObject(0).Set(self.GetExecutive().TIME_RANGE(), self.TIMES[::3], 2)
        return 1

    def RequestData(self, request, inputs, outputs):
        time = outputs.GetInformationObject(0).Get(self.GetExecutive().UPDATE_TIME_STEP())
        data = unstructured(image())
        self.GetOutputData(outputs, 0).ShallowCopy(with_arrays(data, u=truth(points_of(data), time)))
        return 1


def test_every_step_of_a_vtkhdf_file(tmp_path, imported):
    source = Steps()
    vtkHDFWriter(input_connection=source.output_port, file_name=str(tmp_path / "a.vtkhdf")).Write()
    dataset = imported(tmp_path / "a.vtkhdf", *WHOLE)
    assert_truth(dataset, Steps.TIMES)
    assert (dataset.description.dt, area(dataset)) == (0.5, pytest.approx(20))


@pytest.mark.parametrize("kind", ["ImageData", "UnstructuredGrid"])
def test_every_step_of_one_xml_file(tmp_path, imported, kind):
    data = image() if kind == "ImageData" else unstructured(image())
    path = tmp_path / f"a.vt{kind[0].lower()}"
    writer = getattr(vtkIOXML, f"vtkXML{kind}Writer")(input_data=data, file_name=str(path), number_of_time_steps=4)
    writer.Start()
    for time in Steps.TIMES:
        with_arrays(data, u=truth(points_of(data), time)).Modified()
        writer.WriteNextTime(time)
    writer.Stop()
    dataset = imported(path, *WHOLE)
    assert_truth(dataset, Steps.TIMES)
    assert dataset.description.dt == 0.5

"""Files that VTK itself wrote, of each of its kinds. Every value is a known function of its place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkFiltersCore, vtkFiltersGeometry, vtkIOLegacy, vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkFiltersGeneral import vtkDataSetTriangleFilter
from vtkmodules.vtkImagingCore import vtkRTAnalyticSource
from vtkmodules.vtkIOParallelXML import vtkXMLPUnstructuredGridWriter

from opmix import Grid
from tests.support.importing import WHOLE
from tests.support.vtk import points_of, with_arrays


def fields_at(x, y, frame):
    return np.stack([x + 10 * y + frame, x * y, x - frame * y, 0 * x + frame])


def image():
    data = vtkCommonDataModel.vtkImageData()
    data.SetDimensions(5, 4, 1)
    data.SetSpacing(0.5, 0.25, 1)
    data.SetOrigin(1, 2, 0)
    return data


def rectilinear():
    data = vtkCommonDataModel.vtkRectilinearGrid()
    data.SetDimensions(5, 4, 1)
    for axis, values in zip("XYZ", (1 + np.arange(5) ** 2 / 8, 2 + np.arange(4) / 4, np.zeros(1)), strict=True):
        getattr(data, f"Set{axis}Coordinates")(numpy_to_vtk(values, deep=True))
    return data


def structured():
    points = vtkCommonCore.vtkPoints()
    points.SetData(numpy_to_vtk(points_of(image()), deep=True))
    data = vtkCommonDataModel.vtkStructuredGrid()
    data.SetDimensions(5, 4, 1)
    data.SetPoints(points)
    return data


def through(algorithm):
    algorithm.SetInputData(image())
    algorithm.Update()
    return algorithm.GetOutput()


def pixels():
    return through(vtkFiltersCore.vtkAppendFilter())


def surface():
    return through(vtkFiltersGeometry.vtkGeometryFilter())


def old_legacy_writer():
    writer = vtkIOLegacy.vtkDataSetWriter()
    writer.SetFileVersion(42)
    return writer


XML, LEGACY = vtkIOXML.vtkXMLDataSetWriter, vtkIOLegacy.vtkDataSetWriter
KINDS = {
    "vti": (image, XML),
    "vtr": (rectilinear, XML),
    "vts": (structured, XML),
    "vtu": (pixels, XML),
    "vtp": (surface, XML),
    "pvtu": (pixels, vtkXMLPUnstructuredGridWriter),
    "points.vtk": (image, LEGACY),
    "rectilinear.vtk": (rectilinear, LEGACY),
    "unstructured.vtk": (pixels, LEGACY),
    "old.vtk": (pixels, old_legacy_writer),
}


def written(folder, kind):
    folder.mkdir()
    make, make_writer = KINDS[kind]
    for frame in range(4):
        data = make()
        values = fields_at(*points_of(data).T[:2], frame)
        writer = make_writer()
        writer.SetInputData(with_arrays(data, p=values[0], u=values[1:].T))
        writer.SetFileName(str(folder / f"flow_{frame}.{kind.rpartition('.')[2]}"))
        assert writer.Write()
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_imports_with_no_options(imported, tmp_path, kind):
    dataset = imported(written(tmp_path / "in", kind), *WHOLE)
    domain = dataset.description.domain
    assert isinstance(domain, Grid) == (KINDS[kind][0] in (image, rectilinear, structured))
    places = domain.points() if isinstance(domain, Grid) else domain.positions.T
    assert dataset.description.fields == ("p", "u_x", "u_y", "u_z") and places[0].size == 20
    assert_allclose(dataset[0].fields, [fields_at(*places, frame) for frame in range(4)], atol=1e-5)
    assert isinstance(domain, Grid) or domain.cell_sizes.sum() == pytest.approx(2 * 0.75)


def test_the_pieces_of_a_parallel_file_are_joined_at_their_shared_points(imported, tmp_path):
    for frame in range(3):
        source = vtkRTAnalyticSource(whole_extent=(0, 5, 0, 3, 0, 0), maximum=1 + frame)
        triangles = vtkDataSetTriangleFilter(input_connection=source.output_port)
        path = str(tmp_path / f"in_{frame}.pvtu")
        vtkXMLPUnstructuredGridWriter(
            input_connection=triangles.output_port, file_name=path, number_of_pieces=3, end_piece=2
        ).Write()
    mesh = imported(*tmp_path.glob("*.pvtu"), *WHOLE).description.domain
    assert mesh.shape == (24,) and mesh.cell_sizes.sum() == pytest.approx(15)


@pytest.mark.parametrize("stale", [0, 1])
def test_a_shared_point_has_the_value_of_the_process_that_owns_it(imported, tmp_path, stale):
    entries = ""
    for frame, piece in np.ndindex(3, 2):
        half = image()
        half.SetOrigin(2 * piece, 0, 0)
        data = vtkFiltersCore.vtkAppendFilter()(half)
        x = points_of(data)[:, 0]
        is_ghost = (x == 2) & (piece == stale)
        with_arrays(data, u=np.where(is_ghost, -99, x + frame), vtkGhostType=is_ghost.astype("u1"))
        XML(input_data=data, file_name=str(tmp_path / f"{frame}_{piece}.vtu")).Write()
        entries += f'<DataSet timestep="{frame}" part="{piece}" file="{frame}_{piece}.vtu"/>'
    (tmp_path / "a.pvd").write_text(f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>')
    dataset = imported(tmp_path / "a.pvd", *WHOLE)
    x = dataset.description.domain.positions[:, 0]
    assert len(x) == 9 * 4
    assert_allclose(dataset[0].fields[:, 0], x + np.arange(3)[:, None])


@pytest.mark.parametrize("kind", ["vti", "vtu", "points.vtk"])
def test_a_file_that_is_cut_short_is_refused_by_name(imported, tmp_path, kind):
    path = min(written(tmp_path / "in", kind).glob("flow_2.*"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert path.name in imported.refusal(tmp_path / "in")


def test_a_missing_reader_is_named_with_its_install_command(imported, tmp_path, monkeypatch):
    monkeypatch.setattr("data_tools.importers.file.find_spec", lambda _: None)
    assert "pip install '.[vtk]'" in imported.refusal(written(tmp_path / "in", "vti"))


def test_openfoams_fields_without_their_mesh_are_refused_with_a_way_on(imported, tmp_path):
    (tmp_path / "case/0").mkdir(parents=True)
    (tmp_path / "case/0/p").write_text("FoamFile { class volScalarField; object p; }\ninternalField uniform 0;\n")
    assert "foamToVTK" in imported.refusal(tmp_path / "case")

"""COMSOL tables, MeshGraphNets records, and what meshio reads."""

import meshio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opmix import open_dataset
from tests.support.importing import WHOLE, noise, npz, stacked
from tests.support.layouts import MESH, POINTS, records


@pytest.mark.parametrize("separator", ["    ", ","])
def test_a_comsol_sweep_over_two_expressions(tmp_path, imported, separator):
    values = noise(3, 4, 2, 11)
    quote = '"' * (separator == ",")
    titles = [
        f"{quote}{e} @ t={t / 10:g}, k={k}E-3{quote}"
        for k in (1, 2, 3)
        for t in range(4)
        for e in ("T (K)", "spf.U (m/s)")
    ]
    header = [
        "% Model: a.mph",
        f"% Dimension:{separator}2",
        f"% Nodes:{separator}11",
        "% " + separator.join(["X", "Y", *titles]),
    ]
    rows = [separator.join(map(repr, row.tolist())) for row in np.hstack([POINTS, values.reshape(-1, 11).T])]
    (path := tmp_path / "a.txt").write_text("\n".join(header + rows))
    dataset = imported(path)
    assert_array_equal(stacked(dataset), values)
    assert (dataset.description.fields, dataset.description.domain) == (("T", "spf.U"), MESH)
    assert (dataset.description.dt, dataset[2].params) == (0.1, {"k": 3e-3})
    path.write_text("\n".join(header + rows[:-1]))
    assert "promises 11 points, and it has 10" in imported.refusal(path)


def test_meshgraphnets(tmp_path, imported):
    values = noise(4, 5, 11, 3)
    records(tmp_path / "train.tfrecord", values)
    records(tmp_path / "test.tfrecord", -values[:2])
    about = imported(tmp_path, "--dt", "0.008").description
    assert imported.sizes() == {"train": 3, "val": 1, "id": 2}
    assert (about.fields, about.static, about.dt) == (("velocity_x", "velocity_y", "pressure"), ("node_type",), 0.008)
    assert about.domain == MESH
    assert_array_equal(stacked(open_dataset(imported.out, "train")), values[:3].swapaxes(2, 3))


def test_meshgraphnets_records_that_cannot_be_taken(tmp_path, imported):
    path = records(tmp_path / "a.tfrecord", noise(4, 5, 11, 3), moved=2)
    assert len({trajectory.mesh for trajectory in imported(path)}) == 2
    content = records(path, noise(4, 5, 11, 3)).read_bytes()
    path.write_bytes(content[:-9] + b"?" + content[-8:])
    assert "trajectory 3 fails its checksum" in imported.refusal(path)
    path.write_bytes(content[:-9])
    assert "cut short, within trajectory 3" in imported.refusal(path)
    (tmp_path / "meta.json").unlink()
    assert "needs the meta.json" in imported.refusal(path)


@pytest.mark.parametrize("kind", ["vtu", "vtk", "gmsh22"])
def test_a_file_for_each_frame(tmp_path, imported, kind):
    values, points = noise(12, 11, 4).astype(float), np.pad(POINTS, ((0, 0), (0, 1))).astype(float)
    for step, frame in enumerate(values):
        mesh = meshio.Mesh(points, [("triangle", MESH.cells)], {"p": frame[:, 0], "u": frame[:, 1:]})
        mesh.write(tmp_path / f"flow_{step}.data", kind)
    dataset = imported(*sorted(tmp_path.iterdir()), *WHOLE)
    assert (dataset.description.domain, dataset.description.fields) == (MESH, ("p", "u_x", "u_y", "u_z"))
    assert_array_equal(dataset[0].fields, values.swapaxes(1, 2))


def test_an_xdmf_series(tmp_path, imported, monkeypatch):
    monkeypatch.chdir(tmp_path)  # meshio writes the values beside the working folder
    values = noise(5, 11)
    with meshio.xdmf.TimeSeriesWriter("a.xdmf") as writer:
        writer.write_points_cells(POINTS, [("triangle", MESH.cells)])
        for step, frame in enumerate(values):
            writer.write_data(step / 4, point_data={"u": frame})
    dataset = imported(tmp_path, *WHOLE)
    assert_array_equal(dataset[0].fields[:, 0], values)
    assert dataset.description.dt == 0.25


CUBE = [[0, 0, 0], [2, 0, 0], [2, 3, 0], [0, 3, 0], [0, 0, 1], [2, 0, 1], [2, 3, 1], [0, 3, 1]]


@pytest.mark.parametrize(
    ("kind", "corners", "size"),
    [("hexahedron", range(8), 6), ("wedge", [0, 1, 2, 4, 5, 6], 3), ("pyramid", range(5), 2), ("quad", range(4), 6)],
)
def test_other_cells_are_cut_into_simplices_that_fill_them(tmp_path, imported, kind, corners, size):
    points = np.array(CUBE, float)[list(corners)]
    meshio.Mesh(points, [(kind, [range(len(points))])], {"u": noise(len(points))}).write(tmp_path / "a.vtu")
    assert imported(tmp_path / "a.vtu").description.domain.cell_sizes.sum() == pytest.approx(size)


def test_fields_on_cells_and_a_mesh_with_none(tmp_path, imported):
    points = np.pad(POINTS, ((0, 0), (0, 1)))
    values = noise(len(MESH.cells))
    meshio.Mesh(points, [("triangle", MESH.cells)], cell_data={"p": [values]}).write(tmp_path / "a.vtu")
    dataset = imported(tmp_path / "a.vtu")
    assert_array_equal(dataset[0].fields[0, 0], values)
    assert_allclose(dataset.description.domain.positions, POINTS[MESH.cells].mean(1))
    meshio.Mesh(points, [("triangle", MESH.cells)]).write(tmp_path / "b.vtu")
    assert "mesh of 11 points with no fields" in imported.refusal(tmp_path / "b.vtu")


def test_plain_arrays_on_points(tmp_path, imported):
    values = noise(11, 9)
    path = npz(tmp_path / "a.npz", u=values, points=POINTS, cells=MESH.cells + 1)
    dataset = imported(path, "--axes", "point,time", *WHOLE)
    assert dataset.description.domain == MESH
    assert_array_equal(dataset[0].fields[:, 0], values.T)

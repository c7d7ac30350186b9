"""Every time of a mesh file is read, and each frame's values go by the positions of its own points."""

import json

import h5py
import meshio
import numpy as np
import pytest
from numpy.testing import assert_allclose

from opmix import Grid, import_dataset, open_dataset
from tests.support.importing import WHOLE, hdf5, npz
from tests.support.meshes import PLATE_AREA, area, assert_truth, in_3d, lattice, plate, truth

TIMES = 1000 + np.arange(4) / 1024  # which six digits do not tell apart


def lines(rows):
    return "".join(" ".join(map(repr, np.ravel(row).tolist())) + "\n" for row in rows)


@pytest.mark.parametrize(("form", "is_binary"), [("gmsh22", False), ("gmsh22", True), ("gmsh", False), ("gmsh", True)])
def test_the_steps_of_gmshs_views_go_by_their_tags(tmp_path, imported, form, is_binary):
    random = np.random.default_rng(0)
    points, quads = plate(random)
    meshio.Mesh(in_3d(points), [("quad", quads)]).write(path := tmp_path / "a.msh", form, binary=is_binary)
    views = [("Node", "u", step, time, truth(points, time - 1000)) for step, time in enumerate(TIMES)]
    views += [("Element", "p", step, time, truth(points[quads].mean(1), step)) for step, time in enumerate(TIMES)]
    with path.open("ab") as file:
        for place, name, step, time, values in [*views, ("Node", "depth", 0, 0, points[:, 0])]:
            for part in np.array_split(random.permutation(len(values)), 2):  # as two partitions write them
                file.write(f'${place}Data\n1\n"{name}"\n1\n{time}\n3\n{step}\n1\n{len(part)}\n'.encode())
                rows = np.rec.fromarrays([part + 1, values[part]], "<i4,<f8")
                file.write(rows.tobytes() + b"\n" if is_binary else "".join(f"{a} {b}\n" for a, b in rows).encode())
                file.write(f"$End{place}Data\n".encode())
    dataset = imported(path, *WHOLE)
    assert_truth(dataset, TIMES - 1000)
    assert (dataset.description.dt, area(dataset)) == (1 / 1024, pytest.approx(PLATE_AREA))
    assert_allclose(dataset[0].static[0], dataset.description.domain.positions[:, 0])
    assert_truth(imported(path, "--fields", "p", *WHOLE), range(4))
    path.write_bytes(path.read_bytes()[:-30])
    assert "has no end" in imported.refusal(path)


def test_the_steps_of_a_med_file(tmp_path, imported):
    points, quads = plate()
    meshio.Mesh(points, [("quad", quads)], {"DEPL": np.zeros((len(points), 2))}).write(path := tmp_path / "a.med")
    with h5py.File(path, "r+") as file:
        field = file["CHA/DEPL"]
        field.attrs["NOM"] = np.bytes_("DX".ljust(16) + "DY".ljust(16))
        (first,) = field
        for step, time in enumerate(TIMES):
            field.copy(first, key := f"{step + 2:020d}{1:020d}")
            field[key].attrs["PDT"] = time
            field[key]["NOE/MED_NO_PROFILE_INTERNAL/CO"][:] = np.outer([1, 2], truth(points, step)).ravel()
        del field[first]
    dataset = imported(path, *WHOLE)
    assert (dataset.description.fields, dataset.description.dt) == (("DEPL_DX", "DEPL_DY"), 1 / 1024)
    assert_truth(dataset, range(4), field=1, factor=2)


def test_tecplots_zones_that_share_their_mesh(tmp_path, imported):
    points, quads = plate(np.random.default_rng(0))
    text = 'TITLE = "a"\n# a comment\nVARIABLES = "X [m]"\n"Y [m]" "u" "p"\n'
    for step, time in enumerate(TIMES):
        text += f'ZONE T="step = {step}" NODES={len(points)}, ELEMENTS={len(quads)}, ZONETYPE=FEQUADRILATERAL\n'
        text += f" DATAPACKING=BLOCK VARLOCATION=([4]=CELLCENTERED), SOLUTIONTIME={time}\n"
        values = lines([truth(points, step), truth(points[quads].mean(1), step)])
        shared = "VARSHARELIST=([1-2]=1), CONNECTIVITYSHAREZONE=1\n"
        text += shared + values if step else lines(points.T) + values + lines(quads + 1)
    (path := tmp_path / "a.dat").write_text(text)
    dataset = imported(path, *WHOLE)
    assert_truth(dataset, range(4))
    assert (dataset.description.dt, area(dataset)) == (1 / 1024, pytest.approx(PLATE_AREA))
    assert_truth(imported(path, "--fields", "p", *WHOLE), range(4))
    path.write_text(text[:-40])
    assert "zone 4 promises" in imported.refusal(path)


def test_tecplots_ordered_zones_are_blocks_and_then_frames(tmp_path, imported):
    text = "VARIABLES = x, y, u, IBLANK\n"
    for step, start in np.ndindex(3, 2):
        points = lattice(np.arange(3.0), 3 * start + np.arange(4.0))[:, ::-1]
        is_seen = (points != (1, 1)).any(1)
        text += "ZONE I=4, J=3, F=POINT\n" + lines(np.c_[points, np.where(is_seen, truth(points, step), 1e9), is_seen])
    (path := tmp_path / "a.tec").write_text(text)
    dataset = imported(path, *WHOLE)
    domain = dataset.description.domain
    assert isinstance(domain, Grid) and dataset.description.fields == ("u",)
    expected = truth(np.stack(domain.points(), -1), np.arange(3)[:, None, None])
    expected[:, 1, 1] = np.nan
    assert_allclose(dataset[0].fields[:, 0], expected, atol=1e-6)


def listed(folder, meshes):
    """A .pvd file of a frame on each mesh, with u on its points and on its cells."""
    entries = ""
    for step, (points, quads) in enumerate(meshes):
        values = {"u": truth(points, step)}, {"u": [truth(points[quads].mean(1), step)]}
        meshio.Mesh(in_3d(points), [("quad", quads)], *values).write(folder / f"flow_{step}.vtu")
        entries += f'<DataSet timestep="{step}" file="flow_{step}.vtu"/>'
    (folder / "a.pvd").write_text(f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>')
    return folder / "a.pvd"


def xdmf(folder, meshes):
    """The same as XDMF, with a mesh in each frame."""

    def item(values):
        shape, kind = " ".join(map(str, values.shape)), "Int" if values.dtype.kind == "i" else "Float"
        return f'<DataItem Dimensions="{shape}" DataType="{kind}" Precision="8" Format="XML">{lines(values)}</DataItem>'

    grids = [
        f'<Grid GridType="Uniform"><Time Value="{step}"/><Geometry GeometryType="XY">{item(points)}</Geometry>'
        f'<Topology TopologyType="Quadrilateral">{item(quads)}</Topology>'
        f'<Attribute Name="u" Center="Node">{item(truth(points, step))}</Attribute>'
        f'<Attribute Name="u" Center="Cell">{item(truth(points[quads].mean(1), step))}</Attribute></Grid>'
        for step, (points, quads) in enumerate(meshes)
    ]
    collection = f'<Grid GridType="Collection" CollectionType="Temporal">{"".join(grids)}</Grid>'
    (folder / "a.xdmf").write_text(f'<Xdmf Version="3.0"><Domain>{collection}</Domain></Xdmf>')
    return folder / "a.xdmf"


@pytest.mark.parametrize("write", [listed, xdmf])
def test_frames_that_number_their_points_and_cells_otherwise(tmp_path, imported, write):
    random = np.random.default_rng(0)
    points, quads = plate()
    path = write(tmp_path, [(points, quads), (points, quads[::-1]), plate(random), plate(random)])
    assert_truth(imported(path, *WHOLE), range(4))
    assert "(--fields cell_u)" in imported.notes
    dataset = imported(path, "--fields", "cell_u", *WHOLE)
    assert dataset.description.domain.shape == (len(quads),)
    assert_truth(dataset, range(4))


@pytest.mark.parametrize("write", [listed, xdmf])
def test_a_mesh_that_moves_is_refused(tmp_path, imported, write):
    points, quads = plate()
    path = write(tmp_path, [(points * stretch, quads) for stretch in (1, 1, 1, 1.01)])
    message = imported.refusal(path, *WHOLE)
    assert "frame 3 has moved the points" in message and "--frames 0:3" in message
    assert_truth(imported(path, "--frames", "0:3", *WHOLE), range(3))


def test_files_that_number_their_points_otherwise_are_one_run_and_can_be_appended(tmp_path, imported):
    random = np.random.default_rng(0)
    listed(tmp_path, [plate(random) for _ in range(8)])
    paths = sorted(tmp_path.glob("*.vtu"))
    assert_truth(imported(*paths[:4], *WHOLE), range(4))
    import_dataset(paths[4:], imported.out, append=True)
    last = open_dataset(imported.out)[-1].fields[-1, 0]
    assert_allclose(last, truth(open_dataset(imported.out).description.domain.positions, 7), atol=1e-6)
    points, quads = plate()
    listed(tmp_path, [(points, quads), (1.01 * points, quads)])
    assert "flow_1.vtu has moved the points" in imported.refusal(*paths[:2])


def test_paraviews_list_gives_the_times_and_a_later_array_is_named(tmp_path, imported):
    (folder := tmp_path / "in").mkdir()
    points, quads = plate()
    for step in range(5):
        arrays = {"u": truth(points, step)} | ({"k": -truth(points, step)} if step > 1 else {})
        meshio.Mesh(in_3d(points), [("quad", quads)], arrays).write(folder / f"{9 - step}.vtu")
    files = [{"name": f"{9 - step}.vtu", "time": step / 8} for step in range(5)]
    (folder / "a.vtu.series").write_text(json.dumps({"file-series-version": "1.0", "files": files}))
    dataset = imported(folder, *WHOLE)
    assert_truth(dataset, range(5))
    assert dataset.description.dt == 1 / 8 and "left out: k (--frames 2:)" in imported.notes
    assert_truth(imported(folder, "--frames", "2:", *WHOLE), range(2, 5), field=1, factor=-1)


def test_plain_arrays_of_quads_in_either_order(tmp_path, imported):
    points, quads = plate(np.random.default_rng(0))
    for cells in (quads, quads.T + 1):
        path = npz(tmp_path / "a.npz", u=truth(points, np.arange(3)[:, None]), points=points, cells=cells)
        assert area(imported(path, "--axes", "time,point", *WHOLE)) == pytest.approx(PLATE_AREA)


def test_gmshs_files_of_one_step_each_keep_their_times(tmp_path, imported):
    points, quads = plate()
    for step in range(3):
        path = tmp_path / f"flow_{step}.msh"
        meshio.Mesh(in_3d(points), [("quad", quads)]).write(path, "gmsh22", binary=False)
        rows = "".join(f"{tag} {value}\n" for tag, value in enumerate(truth(points, step), 1))
        with path.open("a") as file:
            file.write(f'$NodeData\n1\n"u"\n1\n{step / 4}\n3\n0\n1\n{len(points)}\n{rows}$EndNodeData\n')
    dataset = imported(*tmp_path.glob("*.msh"), *WHOLE)
    assert_truth(dataset, range(3))
    assert (dataset.description.dt, dataset.description.parameters) == (0.25, ())


def test_a_structured_xdmf_grid_is_refused_with_a_way_on(tmp_path, imported):
    values = truth(lattice(np.arange(5.0), np.arange(4.0)), np.arange(3)[:, None]).reshape(3, 5, 4)
    data = hdf5(tmp_path / "a.h5", {"u": values, "t": np.arange(3.0), "x": np.arange(5.0), "y": np.arange(4.0)})
    grid = '<Grid><Topology TopologyType="2DCoRectMesh" Dimensions="5 4"/></Grid>'
    (tmp_path / "a.xmf").write_text(f'<Xdmf Version="2.0"><Domain>{grid}</Domain></Xdmf>')
    message = imported.refusal(tmp_path / "a.xmf")
    assert "2DCoRectMesh" in message and "Name its HDF5" in message
    assert_truth(imported(data, "--periodic", "none", *WHOLE), range(3))

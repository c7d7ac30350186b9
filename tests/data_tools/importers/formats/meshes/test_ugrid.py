"""Meshes in NetCDF and Zarr: UGRID, the models that have their own names, and anemoi's stores."""

import numpy as np
import pytest
import xarray
import zarr
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull

from opmix import Grid, Mesh, Sphere, import_dataset, open_dataset
from tests.support.importing import WHOLE
from tests.support.meshes import PLATE_AREA, area, assert_truth, lattice, plate, truth

TIMES = np.arange(5.0)
CLOCK = {"time": ("time", TIMES, {"units": "hours since 2020-01-01"})}


def ugrid(random, start=0, fill=-1, offset=(0, 0), names=("projection_x_coordinate", "projection_y_coordinate")):
    """The plate in quads and triangles, with a variable on each of nodes, faces and edges."""
    points, quads = plate(random)
    halves = quads[::2][:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    faces = [*quads[1::2], *halves]
    faces = [faces[at] for at in random.permutation(len(faces))]
    edges = np.unique(np.sort([pair for face in faces for pair in zip(face, np.roll(face, 1), strict=True)]), axis=0)
    table = np.array([[*face + start, fill][:4] for face in faces], "i4")
    mesh = {
        "cf_role": "mesh_topology",
        "topology_dimension": 2,
        "node_coordinates": "north east",
        "face_node_connectivity": "faces_nodes",
        "edge_node_connectivity": "edges_nodes",
        "face_dimension": "nFaces",
    }
    centres = np.array([points[face].mean(0) for face in faces])
    return xarray.Dataset(
        {
            "mesh2d": ((), 0, mesh),
            "east": ("nNodes", points[:, 0] + offset[0], {"standard_name": names[0]}),
            "north": ("nNodes", points[:, 1] + offset[1], {"standard_name": names[1]}),
            "faces_nodes": (("nFaces", "nMax"), table, {"start_index": start, "_FillValue": fill}),
            "edges_nodes": (("nEdges", "Two"), edges + start, {"start_index": start}),
            "level": (("time", "nNodes"), truth(points, TIMES[:, None])),
            "salt": (("time", "nFaces", "nLayers"), truth(centres, TIMES[:, None])[..., None] * [1, 2]),
            "flow": (("time", "nEdges"), truth(points[edges].mean(1), TIMES[:, None])),
        },
        CLOCK,
    )


@pytest.mark.parametrize(
    ("seed", "start", "fill"),
    [(0, 0, 999999), (1, 1, -999), *(pytest.param(*case, marks=pytest.mark.slow) for case in ((2, 1, 0), (3, 0, -1)))],
)
def test_each_part_of_a_mesh_in_any_order_of_axes_and_split(tmp_path, imported, seed, start, fill):
    random = np.random.default_rng(seed)
    whole = ugrid(random, start, fill)
    whole = whole.transpose(*random.permutation(list(whole.dims)))
    paths = [tmp_path / f"{name}.nc" for name in "ba"]
    for path, frames in zip(paths, (slice(seed + 1), slice(seed + 1, None)), strict=True):
        whole.isel(time=frames).to_netcdf(path, format=("NETCDF4", "NETCDF3_64BIT")[seed % 2])
    for name, field, factor in (("level", 0, 1), ("salt", 1, 2), ("flow", 0, 1)):
        dataset = imported(*paths, "--fields", name, *WHOLE)
        assert_truth(dataset, TIMES, field, factor)
        assert all(f"(--fields {other})" in imported.notes for other in {"level", "salt", "flow"} - {name})
        mesh = dataset.description.domain
        assert not (np.abs(mesh.positions[mesh.cells].mean(1) - 3) < 0.9).all(1).any()  # in the hole
        assert name != "level" or area(dataset) == pytest.approx(PLATE_AREA)


def test_what_cannot_be_taken_is_refused_with_its_cause(tmp_path, imported):
    whole = ugrid(np.random.default_rng(0), start=1)
    whole.to_netcdf(path := tmp_path / "a.nc")
    assert "import them apart" in imported.refusal(path, "--fields", "level,flow")
    whole.drop_vars(["east", "north"]).to_netcdf(path)
    assert "node_coordinates (north east)" in imported.refusal(path, "--fields", "salt")
    whole.drop_vars(["faces_nodes", "edges_nodes", "salt", "flow"]).to_netcdf(path)
    assert_truth(imported(path, *WHOLE), TIMES)  # the nodes' positions are enough
    whole.faces_nodes.attrs["start_index"] = 0
    whole.to_netcdf(path)
    assert "start_index" in imported.refusal(path)


def test_an_xarray_whose_mesh_lies_across_the_date_line(tmp_path):
    whole = ugrid(np.random.default_rng(0), offset=(177, 10), names=("longitude", "latitude"))
    whole["east"] = whole.east.copy(data=(whole.east.values + 180) % 360 - 180)
    import_dataset(whole, tmp_path / "out", fields="level", split="train=1")
    mesh = open_dataset(tmp_path / "out").description.domain
    assert mesh.cell_sizes.sum() == pytest.approx(PLATE_AREA)
    assert_allclose(
        open_dataset(tmp_path / "out")[0].fields[0, 0], truth((mesh.positions - (177, 10)) % 360, 0), atol=1e-6
    )


def test_a_network_beside_a_surface(tmp_path, imported):
    points = np.array([(0, 0), (3, 4), (3, 6), (6, 8)], float)
    about = {"cf_role": "mesh_topology", "node_coordinates": "offset n_x n_y", "edge_node_connectivity": "links"}
    network = {
        "mesh1d": ((), 0, about),
        "offset": ("n", np.arange(4.0)),
        "n_x": ("n", points[:, 0]),
        "n_y": ("n", points[:, 1]),
        "links": (("link", "Two"), [[0, 1], [1, 2], [1, 3]]),
        "stage": (("time", "n"), truth(points, TIMES[:, None])),
    }
    ugrid(np.random.default_rng(0)).assign(network).to_netcdf(path := tmp_path / "a.nc")
    assert imported(path, *WHOLE).description.fields == ("level",)
    assert "nodes of mesh1d, and left out: stage (--fields stage)" in imported.notes
    dataset = imported(path, "--fields", "stage", *WHOLE)
    assert_truth(dataset, TIMES)
    assert area(dataset) == pytest.approx(12)


@pytest.mark.parametrize("model", ["FVCOM", "ADCIRC"])
def test_coastal_models_that_have_no_variable_for_their_mesh(tmp_path, imported, model):
    points, quads = plate(np.random.default_rng(0))
    triangles = quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3) + 1
    arrays = {"x": ("node", points[:, 0]), "y": ("node", points[:, 1])}
    if model == "FVCOM":
        arrays |= {
            "nv": (("three", "nele"), triangles.T),
            "nbsn": (("maxnode", "node"), np.ones((11, len(points)), "i4")),
            "lon": ("node", 0 * points[:, 0]),
            "lat": ("node", 0 * points[:, 0]),
        }
    else:
        arrays["element"] = (("nele", "nvertex"), triangles)
    xarray.Dataset(arrays | {"zeta": (("time", "node"), truth(points, TIMES[:, None]))}, CLOCK).to_netcdf(
        tmp_path / "a.nc"
    )
    dataset = imported(tmp_path / "a.nc", *WHOLE)
    assert_truth(dataset, TIMES)
    assert area(dataset) == pytest.approx(PLATE_AREA) and dataset.description.fields == ("zeta",)


def spiral(count):
    """The latitudes and longitudes, in radians, and the positions of points that cover the globe evenly."""
    north, east = np.arcsin(np.linspace(-1, 1, count + 2)[1:-1]), np.arange(count) * 2.39996 % (2 * np.pi)
    return north, east, np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], 1)


def test_the_cells_of_mpas_cover_the_sphere(tmp_path, imported):
    north, east, centres = spiral(200)
    hull = ConvexHull(centres)
    vertices = hull.equations[:, :3]
    table = np.ones((200, 9), "i4")
    for cell, centre in enumerate(centres):
        ring = np.flatnonzero((hull.simplices == cell).any(1))
        across = np.linalg.svd(centre[None]).Vh[1:] @ vertices[ring].T
        table[cell, : len(ring)] = ring[np.argsort(np.arctan2(*across))] + 1
    arrays = {
        "latCell": ("nCells", north),
        "lonCell": ("nCells", east),
        "latVertex": ("nVertices", np.arcsin(vertices[:, 2])),
        "lonVertex": ("nVertices", np.arctan2(vertices[:, 1], vertices[:, 0])),
        "verticesOnCell": (("nCells", "maxEdges"), table),
        "nEdgesOnCell": ("nCells", np.bincount(hull.simplices.ravel())),
        "ssh": (("Time", "nCells"), truth(centres, TIMES[:, None])),
    }
    xarray.Dataset(arrays, attrs={"on_a_sphere": "YES"}).to_netcdf(tmp_path / "a.nc")
    dataset = imported(tmp_path / "a.nc", *WHOLE)
    assert_truth(dataset, TIMES)
    assert area(dataset) == pytest.approx(hull.area)


def anemoi(path, north, east, members=1, version=2, **attrs):
    """Returns the values of its field 2t, (time, member, point)."""
    values = np.cos(np.radians(east)) + north / 90 + TIMES[:, None, None] + 10 * np.arange(members)[:, None]
    others = [-values, 0 * values + north, np.sin(values)]
    group = zarr.open_group(path, mode="w", zarr_format=version)
    group.attrs.update(variables=["2t", "z_500", "lsm", "insolation"], constant_fields=["lsm"], **attrs)
    dates = np.datetime64("2020-01-01", "s") + np.timedelta64(6, "h") * np.arange(5)
    data = np.stack([values, *others], 1).astype("f4")
    for name, array in {
        "data": data,
        "dates": dates,
        "latitudes": north,
        "longitudes": east,
        "stdev": np.ones(4),
    }.items():
        group.create_array(name, data=array)
    return values


def test_anemois_members_inputs_and_missing_dates(tmp_path, imported):
    north, east = np.degrees(spiral(60)[:2])
    values = anemoi(tmp_path / "a.zarr", north, east, members=2, missing_dates=["2020-01-01T12:00:00"])
    dataset = imported(tmp_path / "a.zarr", *WHOLE)
    about = dataset.description
    assert (about.fields, about.static, about.forcing, about.dt) == (("2t", "z_500"), ("lsm",), ("insolation",), 6)
    assert isinstance(about.domain, Mesh) and "stdev" in imported.notes
    assert_allclose(about.domain.positions, spiral(60)[2], atol=1e-12)
    values[2] = np.nan
    assert_allclose([one.fields[:, 0] for one in dataset], values.swapaxes(0, 1), atol=1e-5)
    assert_allclose(dataset[1].static[0], north, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "rows", "columns"),
    [(Sphere, range(-90, 91, 30), range(0, 360, 30)), (Grid, range(40, 45), (358, 359, 0, 1))],
)
def test_anemois_points_that_fill_a_grid_are_one(tmp_path, imported, kind, rows, columns):
    north, east = np.random.default_rng(0).permutation(lattice(rows, columns)).T.astype(float)
    anemoi(tmp_path / "a.zarr", north, east)
    dataset = imported(tmp_path / "a.zarr", *WHOLE)
    domain = dataset.description.domain
    assert isinstance(domain, kind)
    if kind is Sphere:
        north, east = 90 - np.degrees(domain.colatitudes())[:, None], np.degrees(domain.longitudes())
    else:
        north, east = domain.points()
    assert_allclose(dataset[0].fields[3, 0], np.cos(np.radians(east)) + north / 90 + 3, atol=1e-5)

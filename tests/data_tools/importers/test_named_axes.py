"""NetCDF and Zarr."""

import netCDF4
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from opmix import Grid, Mesh, Sphere
from tests.support.importing import WHOLE, boundaries, noise, stacked

GAUSS = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(6)[0]))
MONTHS = np.cumsum([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] * 2)
AROUND = np.arange(8) * 45.0
SINCE = "days since 0000-00-00"


def climate(path, lat=GAUSS, lon=AROUND, times=MONTHS, axes=("time", "lat", "lon"), packed=False, name="T", **options):
    """A file whose value at each point says where the point is."""
    coordinates = {"time": times, "lat": lat, "lon": lon}
    coordinates = {axis: coordinates.get(axis, options.get("levels", [0])) for axis in axes}
    with netCDF4.Dataset(path, "w", format=options.get("format", "NETCDF4")) as file:
        for axis, values in coordinates.items():
            file.createDimension(axis, len(values))
            file.createVariable(axis, "f8", (axis,))[:] = values
        file["time"].units = options.get("units", SINCE)
        grid = dict(zip(axes, np.meshgrid(*coordinates.values(), indexing="ij"), strict=True))
        variable = file.createVariable(name, "i2" if packed else "f4", axes, fill_value=-32767)
        if packed:
            variable.scale_factor = -0.002
            variable.add_offset = 10.0
        variable[:] = signature(grid["time"], grid["lat"], grid["lon"]) + grid.get(axes[1], 0) * (len(axes) > 3)
        for gap in options.get("gaps", ()):
            variable[gap] = np.ma.masked
    return path


def signature(time, lat, lon):
    return time / 30 + lat / 10 + 3 * np.sin(np.radians(lon + 20))


@pytest.mark.parametrize(
    ("grid", "options"),
    [
        ("legendre-gauss", {"format": "NETCDF3_CLASSIC"}),
        ("legendre-gauss", {"lat": GAUSS[::-1].round(2), "packed": True}),
        ("equiangular", {"lat": np.linspace(-90, 90, 7), "lon": np.arange(9) * 45.0 + 30}),
        ("cell-centred", {"lat": np.arange(75, -90, -30), "lon": (AROUND + 180) % 360}),
        ("legendre-gauss", {"axes": ("lon", "level", "time", "lat"), "lon": AROUND[::-1] - 180}),
    ],
)
def test_values_land_on_their_own_coordinates(tmp_path, imported, grid, options):
    dataset = imported(climate(tmp_path / "no suffix", **options))
    sphere = dataset.description.domain
    assert (sphere.grid, sphere.nlon) == (grid, 8)
    assert dataset.description.dt == pytest.approx(30.4, abs=0.1)
    lat = 90 - np.degrees(sphere.colatitudes())[:, None]
    lon = np.degrees(sphere.longitudes())
    for trajectory in dataset:
        assert_allclose(trajectory.fields[:, 0], signature(trajectory.times[:, None, None], lat, lon), atol=2e-3)
    train, val, held_out = (np.searchsorted(MONTHS, trajectory.times) for trajectory in dataset)
    assert (train[0], val[0] - train[-1], held_out[0] - val[-1], held_out[-1]) == (0, 2, 2, 23)


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({"lat": np.linspace(60, 20, 6)}, ["open", "periodic"]),
        ({"lat": np.linspace(20, 60, 6), "lon": np.arange(8.0)}, ["open", "open"]),
        ({"lat": np.array([-80.0, -70, -60, 60, 70, 80])}, ["open", "periodic"]),
    ],
)
def test_a_region_is_a_plane(tmp_path, imported, options, kinds):
    dataset = imported(climate(tmp_path / "c.nc", **options), *WHOLE)
    assert isinstance(dataset.description.domain, Grid) and boundaries(dataset) == kinds
    expected = signature(MONTHS[:, None, None], *dataset.description.domain.points())
    assert_allclose(dataset[0].fields[:, 0], expected, atol=1e-5)


def test_fill_values_are_masked_and_reported(tmp_path, imported):
    dataset = imported(climate(tmp_path / "c.nc", packed=True, gaps=[np.s_[:, 0, 1], np.s_[3]]), *WHOLE)
    expected = np.zeros((24, 6, 8), bool)
    expected[:, 5, 1] = expected[3] = True
    assert_array_equal(np.isnan(dataset[0].fields[:, 0]), expected)
    assert "wholly missing, and is masked, in: c.nc, frame 3" in imported.notes
    assert dataset.manifest.statistics["fields"].min[0] == np.nanmin(dataset[0].fields)


def test_levels_become_fields_and_members_trajectories(tmp_path, imported):
    dataset = imported(climate(tmp_path / "a.nc", axes=("time", "level", "lat", "lon"), levels=[1, 5]), *WHOLE)
    assert dataset.description.fields == ("T_1", "T_5")
    assert_allclose(np.diff(dataset[0].fields, axis=1), 4, atol=1e-5)
    assert len(imported(climate(tmp_path / "b.nc", axes=("time", "member", "lat", "lon"), levels=[0, 1, 2]))) == 3
    path = climate(tmp_path / "c.nc", axes=("time", "thing", "lat", "lon"), levels=[0, 1, 2])
    assert "--axes time,thing,latitude,longitude" in imported.refusal(path)
    counted = imported(path, "--axes", "time,sample,lat,lon")
    assert len(counted) == 3 and not counted.description.parameters and "(--param thing=thing)" in imported.notes
    taken = imported(path, "--axes", "time,sample,lat,lon", "--param", "thing=thing")
    assert [trajectory.params for trajectory in taken] == [{"thing": number} for number in range(3)]


@pytest.mark.parametrize(
    ("times", "message", "option", "frames"),
    [
        (np.delete(MONTHS, 5), "missing frames: the step is 61 from frame 4 to frame 5", "--allow-missing", 24),
        (np.insert(MONTHS, 3, MONTHS[2]), "repeated time: the step is 0 from frame 2 to frame 3", "--drop-repeats", 24),
        (np.array([0, 0.3, 1, 2, 3, 4, 5, 6]), "uneven time steps: the step is 0.3 from frame 0", "--frames=2:", 6),
    ],
)
def test_broken_times_are_named_with_the_option_that_mends_them(tmp_path, imported, times, message, option, frames):
    path = climate(tmp_path / "c.nc", times=times)
    assert message in (refusal := imported.refusal(path)) and option.partition("=")[0] in refusal
    (trajectory,) = imported(path, option, *WHOLE)
    assert len(trajectory.fields) == frames
    present = ~np.isnan(trajectory.fields[:, 0, 0, 0])
    assert_allclose(trajectory.fields[present, 0, 0, 0], signature(trajectory.times[present], GAUSS[-1], 0), atol=1e-5)
    assert present.sum() == frames - (option == "--allow-missing")
    assert len(imported(path, "--dt", "2", *WHOLE)[0].fields) == len(times)


def test_a_file_for_each_field_and_each_year(tmp_path, imported):
    for name in "TP":
        for year in (2002, 2001):
            climate(
                tmp_path / f"{name}{year}.nc", times=np.arange(0, 365, 73), name=name, units=f"days since {year}-01-01"
            )
    (trajectory,) = dataset = imported(*sorted(tmp_path.iterdir(), reverse=True), *WHOLE)
    assert (dataset.description.fields, dataset.description.dt) == (("T", "P"), 73)
    assert_allclose(
        trajectory.fields[:, :, 0, 0].T, [signature(np.arange(0, 730, 73) % 365, GAUSS[-1], 0)] * 2, atol=1e-5
    )
    assert imported(tmp_path / "P2001.nc", tmp_path / "T2001.nc", "--fields", "heat=T").description.fields == ("heat",)


def test_files_that_do_not_belong_together_are_refused(tmp_path, imported):
    first = climate(tmp_path / "a.nc")
    assert "T (in a.nc, along time) lacks 24 of the 48 times" in imported.refusal(
        first, climate(tmp_path / "b.nc", times=MONTHS + 1, name="P")
    )
    assert "other values of longitude" in imported.refusal(first, climate(tmp_path / "c.nc", lon=AROUND + 9, name="P"))


def test_scattered_points_on_the_globe_are_a_mesh(tmp_path, imported):
    random = np.random.default_rng(0)
    values = noise(9, 200)
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("ncol", 200)
        for name, angles in (("lat", np.arcsin(random.uniform(-1, 1, 200))), ("lon", random.uniform(0, 6.28, 200))):
            file.createVariable(name, "f8", ("ncol",))[:] = angles
            file[name].units = "radians"
        file.createVariable("h", "f4", ("time", "ncol"))[:] = values
    dataset = imported(tmp_path / "a.nc", *WHOLE)
    assert isinstance(mesh := dataset.description.domain, Mesh) and 0.9 < mesh.cell_sizes.sum() / (4 * np.pi) < 1
    assert_array_equal(dataset[0].fields[:, 0], values)


@pytest.mark.parametrize("version", [2, 3])
def test_pdearenas_shallow_water_as_zarr(tmp_path, imported, version):
    values = noise(3, 5, 2, 6, 8)
    group = zarr.open_group(tmp_path / "test.zarr", mode="w", zarr_format=version)
    arrays = {
        "pres": (values[:, :, 0], ("b", "time", "lat", "lon")),
        "vor": (values[:, :, 1:], ("b", "time", "lev", "lat", "lon")),
        "lat": (GAUSS[::-1], ("lat",)),
        "lon": (AROUND, ("lon",)),
    }
    for name, (data, axes) in arrays.items():
        named = (
            {"dimension_names": axes}
            if version == 3
            else {"attributes": {"_ARRAY_DIMENSIONS": axes}, "fill_value": None}
        )
        group.create_array(name, data=data, **named)
    dataset = imported(tmp_path / "test.zarr")
    assert dataset.description.domain == Sphere(6, 8)
    assert_array_equal(stacked(dataset), values)


def test_a_region_of_the_globe_is_a_bounded_plane(tmp_path, imported):
    path = climate(tmp_path / "a.nc", lat=np.linspace(75, -75, 6))
    dataset = imported(path, "--region", "lat=-20:50,lon=40:200", *WHOLE)
    assert (dataset.description.domain.shape, boundaries(dataset)) == ((3, 4), ["open", "open"])
    assert_allclose(dataset[0].fields[0, 0], signature(31, *np.ix_([-15, 15, 45], AROUND[1:5])), rtol=1e-6)
    assert boundaries(imported(path, "--region", "lat=0:", *WHOLE)) == ["open", "periodic"]
    assert "longitude runs from 0 to 315" in imported.refusal(path, "--region", "lon=-60:-10")
    assert "Did you mean latitude?" in imported.refusal(path, "--region", "latitdue=0:50")

import json

import netCDF4
import numpy as np
import pytest
import torch

from data_tools import Sphere, open_dataset
from launchers.cli import main
from tests.support.data import public_file

GAUSS = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(6)[0]))
MONTHS = np.cumsum([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] * 2)
AROUND = np.arange(8) * 45.0


def imported(tmp_path, *arguments):
    assert main(["import", *map(str, arguments), "--out", str(tmp_path / "out")]) == 0
    return open_dataset(tmp_path / "out")


def refusal(tmp_path, capsys, *arguments):
    assert main(["import", *map(str, arguments), "--out", str(tmp_path / "out")]) == 1
    assert not list(tmp_path.glob("*out*"))
    return capsys.readouterr().err


def saved(path, **content):
    torch.save(content, path)
    return path


def climate(path, lat=GAUSS, lon=AROUND, times=MONTHS, axes=("time", "lat", "lon"), packed=False, **options):
    """A file whose value at each point says where the point is."""
    coordinates = {"time": times, "lat": lat, "lon": lon, "level": np.arange(options.get("levels", 1))}
    with netCDF4.Dataset(path, "w", format=options.get("format", "NETCDF4")) as file:
        for name in axes:
            file.createDimension(name, len(coordinates[name]))
            file.createVariable(name, "f8", (name,))[:] = coordinates[name]
        file["time"].units = "days since 0000-00-00"
        grid = dict(zip(axes, np.meshgrid(*(coordinates[name] for name in axes), indexing="ij"), strict=True))
        variable = file.createVariable("T", "i2" if packed else "f4", axes, fill_value=-32767)
        if packed:
            variable.scale_factor, variable.add_offset = -0.002, 10.0
        variable[:] = signature(grid["time"], grid["lat"], grid["lon"])
        if options.get("gap"):
            variable[3, 2, 1] = np.ma.masked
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
def test_netcdf_values_land_on_their_own_coordinates(tmp_path, grid, options):
    dataset = imported(tmp_path, climate(tmp_path / "no suffix", **options))
    sphere = dataset.description.domain
    assert (sphere.grid, sphere.nlon) == (grid, 8)
    assert dataset.description.dt == pytest.approx(30.4, abs=0.1)
    lat, lon = 90 - np.degrees(sphere.colatitudes())[:, None], np.degrees(sphere.longitudes())
    for trajectory in dataset:
        expected = signature(trajectory.times[:, None, None], lat, lon)
        np.testing.assert_allclose(trajectory.fields[:, 0], expected, atol=2e-3)
    train, val, held_out = (np.searchsorted(MONTHS, trajectory.times) for trajectory in dataset)
    assert (train[0], val[0] - train[-1], held_out[0] - val[-1], held_out[-1]) == (0, 2, 2, 23)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": np.delete(MONTHS, 5)}, "uneven time steps: 61 from frame 4 to frame 5"),
        ({"times": np.array([0, 1, 2, 2, 3, 4, 5, 6, 7.0])}, "0 from frame 2 to frame 3"),
        ({"lat": np.linspace(20, 60, 6)}, "not on a global grid"),
        ({"lon": np.arange(8.0)}, "not on a global grid"),
        ({"gap": True}, "T lacks 1 values in frame 3"),
        ({"axes": ("time", "level", "lat", "lon"), "levels": 3}, "in nothing else"),
        ({"times": MONTHS[:5]}, "5 frames are too few"),
    ],
)
def test_netcdf_that_cannot_be_taken_says_why(tmp_path, capsys, options, message):
    assert message in refusal(tmp_path, capsys, climate(tmp_path / "c.nc", **options))


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4", "pt"])
def test_a_file_cut_short_is_refused(tmp_path, capsys, kind):
    path = tmp_path / "file"
    _ = saved(path, x=torch.ones(9, 4), y=torch.ones(9, 3, 4)) if kind == "pt" else climate(path, format=kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert "cut short" in refusal(tmp_path, capsys, path)


@pytest.mark.parametrize("y_starts_with_x", [True, False])
def test_pt_series_have_their_first_frame_once(tmp_path, y_starts_with_x):
    series, nu = torch.randn(10, 5, 6, 7), torch.rand(10, 1)
    path = saved(tmp_path / "flow.pt", x=series[:, 0], y=series if y_starts_with_x else series[:, 1:], nu=nu)
    dataset = imported(tmp_path, path, "--periodic", "y", "--dt", "0.25", "--split", "train=0.8,id=0.2")
    np.testing.assert_array_equal([trajectory.fields[:, 0] for trajectory in dataset], series)
    assert [trajectory.params["nu"] for trajectory in dataset] == nu.flatten().tolist()
    assert [axis.periodic for axis in dataset.description.domain.axes] == [False, True]
    assert (dataset.description.dt, len(open_dataset(tmp_path / "out", "id"))) == (0.25, 2)


def test_periodic_axes_are_judged_from_the_values_and_reported(tmp_path, capsys):
    x, y = torch.meshgrid(torch.arange(12) / 12, torch.arange(10) / 10, indexing="ij")
    series = torch.sin(2 * torch.pi * (x + torch.rand(9, 3, 1, 1))) + y
    dataset = imported(tmp_path, saved(tmp_path / "a.pt", x=series[:, 0], y=series))
    assert [axis.periodic for axis in dataset.description.domain.axes] == [True, False]
    assert "wrap round: x (--periodic)" in capsys.readouterr().out


def test_a_pt_file_cannot_run_code(tmp_path, capsys):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    assert "could run code" in refusal(tmp_path, capsys, saved(tmp_path / "a.pt", x=Touch()))
    assert not (tmp_path / "touched").exists()


def test_other_files_and_bad_options_are_refused(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("hello")
    good = saved(tmp_path / "good.pt", x=torch.ones(9, 4), y=torch.ones(9, 3, 4))
    assert "none of the formats" in refusal(tmp_path, capsys, tmp_path / "notes.txt")
    assert "no file" in refusal(tmp_path, capsys, tmp_path / "absent.pt")
    assert "not neuraloperator's" in refusal(tmp_path, capsys, saved(tmp_path / "model.pt", weight=torch.ones(3)))
    assert "named twice" in refusal(tmp_path, capsys, good, good)
    assert "sum to 1" in refusal(tmp_path, capsys, good, "--split", "train=0.5")
    assert "Did you mean train?" in refusal(tmp_path, capsys, good, "--split", "trian=1")
    assert "must be positive" in refusal(tmp_path, capsys, good, "--dt", "0")


def test_the_public_burgers_files(tmp_path):
    files = [public_file(f"neuralop/burgers_{part}_16.pt") for part in ("train", "test")]
    dataset = imported(tmp_path, *files)
    expected = torch.cat([torch.load(file, weights_only=True)["y"] for file in files]).float()
    np.testing.assert_array_equal([trajectory.fields[:, 0] for trajectory in dataset], expected)
    assert len(open_dataset(tmp_path / "out", "id")) == 400
    assert dataset[0].params == {"visc": 0.01} and dataset.description.domain.axes[0].periodic


def test_the_public_darcy_file(tmp_path):
    path = public_file("neuralop/darcy_test_32.pt")
    dataset, source = imported(tmp_path, path), torch.load(path, weights_only=True)
    np.testing.assert_array_equal([trajectory.static[0] for trajectory in dataset], source["x"])
    np.testing.assert_array_equal([trajectory.fields[1, 0] for trajectory in dataset], source["y"])


def test_the_public_surface_temperatures(tmp_path, capsys):
    path = public_file("geocat/b003_TS_200-299.nc")
    dataset = imported(tmp_path, path)
    assert dataset.description.domain == Sphere(64, 128, "legendre-gauss")
    with netCDF4.Dataset(path) as file:
        np.testing.assert_array_equal(dataset[2].fields[:, 0], file["TS"][85:, ::-1])
        np.testing.assert_allclose(2 * dataset.description.domain.area_shares().sum(1), file["gw"][:], rtol=1e-5)
    capsys.readouterr()
    assert main(["inspect", str(tmp_path / "out"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["splits"]["train"]["most_frames"] == 68

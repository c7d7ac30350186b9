"""Each public file against its own library's reading of it."""

import json

import netCDF4
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat, netcdf_file

from launchers.cli import main
from opmix import Sphere, open_dataset
from tests.support.data import public_file
from tests.support.importing import WHOLE, boundaries, stacked


def test_burgers(imported):
    files = [public_file(f"neuralop/burgers_{part}_16.pt") for part in ("train", "test")]
    dataset = imported(*files)
    assert_array_equal(stacked(dataset)[:, :, 0], torch.cat([torch.load(file)["y"] for file in files]).float())
    assert len(open_dataset(imported.out, "id")) == 400
    assert (dataset[0].params, boundaries(dataset)) == ({"visc": 0.01}, ["periodic"])


@pytest.mark.parametrize("name", ["train_16", "test_16", "test_32"])
def test_darcy(imported, name):
    path = public_file(f"neuralop/darcy_{name}.pt")
    dataset = imported(path)
    source = torch.load(path)
    assert_array_equal(stacked(dataset, "static")[:, 0], source["x"])
    assert_array_equal(stacked(dataset)[:, 0, 0], source["y"])
    assert boundaries(dataset) == ["zero_value"] * 2


@pytest.mark.parametrize(
    ("name", "key", "points", "boundary"),
    [("burgers_shock", "usol", 256, "zero_value"), ("KS", "uu", 512, "periodic"), ("NLS", "uu", 256, "periodic")],
)
def test_pinns(imported, name, key, points, boundary):
    path = public_file(f"pinns/{name}.mat")
    dataset = imported(path, *WHOLE)
    source = loadmat(path)
    values = source[key][:points].T
    expected = np.stack([values.real, values.imag][: 1 + (name == "NLS")], axis=1)
    assert_array_equal(dataset[0].fields, expected.astype(np.float32))
    assert_allclose(dataset.description.domain.points()[0], source["x"].ravel()[:points], atol=1e-12)
    assert boundaries(dataset) == [boundary]


def test_comsol_heat(imported):
    path = public_file("pinnacle/heat_darcy.dat")
    dataset = imported(path, *WHOLE)
    source = np.loadtxt(path, comments="%", encoding="utf-8")
    assert_array_equal(dataset[0].fields[:, 0], source[:, 2:].T.astype(np.float32))
    assert_array_equal(dataset.description.domain.positions, source[:, :2])
    assert dataset.description.dt == 0.1


def stored(name, variable):
    with netcdf_file(public_file(f"geocat/{name}"), mmap=False) as file:
        return file.variables[variable].data


def test_surface_temperatures(imported, capsys):
    dataset = imported(public_file("geocat/b003_TS_200-299.nc"))
    assert dataset.description.domain == Sphere(64, 128, "legendre-gauss")
    assert_array_equal(dataset[2].fields[:, 0], stored("b003_TS_200-299.nc", "TS")[85:, ::-1])
    assert_allclose(2 * dataset.description.domain.area_shares().sum(1), stored("b003_TS_200-299.nc", "gw"), rtol=1e-5)
    assert main(["inspect", str(imported.out), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["splits"]["train"]["most_frames"] == 68


def test_sea_surface_temperatures(imported):
    dataset = imported(public_file("geocat/sst30e_netcdf.nc"), *WHOLE)
    assert dataset.description.domain == Sphere(91, 180, "equiangular", 30)
    assert_array_equal(dataset[0].fields[:, 0], stored("sst30e_netcdf.nc", "sst")[:, ::-1, :-1])


def test_heights_with_one_odd_step(imported):
    path = public_file("geocat/hgt.nc")
    assert "the step is 1 from frame 0 to frame 1, where most are 12" in imported.refusal(path)
    assert_array_equal(imported(path, "--frames", "1:", *WHOLE)[0].fields[:, 0], stored("hgt.nc", "HGT")[1:, ::-1])


def test_the_storm_in_four_files(imported):
    dataset = imported(*(public_file(f"geocat/{name}storm.cdf") for name in "TPUV"), *WHOLE)
    source = np.stack([stored(f"{name}storm.cdf", name.lower()) for name in "TPUV"], axis=1)
    assert_array_equal(dataset[0].fields, np.where(source == -9999, np.nan, source))
    assert "Vstorm.cdf, frame 17; Vstorm.cdf, frame 37" in imported.notes


def test_packed_era5(imported):
    path = public_file("geocat/era5_1995-07-14T12.nc")
    dataset = imported(path)
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        for name, values in zip(dataset.description.fields, dataset[0].fields[0], strict=True):
            expected = file[name][::-1] * getattr(file[name], "scale_factor", 1) + getattr(file[name], "add_offset", 0)
            assert_array_equal(values, expected.astype(np.float32))
    assert len(dataset.description.fields) == 7


def test_ett(imported):
    path = public_file("ett/ETTh1.csv")
    expected = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 8))
    assert_array_equal(imported(path, *WHOLE)[0].fields, expected.astype(np.float32))
    assert "line 727; and 325 more" in imported.notes


@pytest.mark.parametrize(
    ("name", "need"), [("su2/mesh_NACA0012_inv.su2", "no fields"), ("scipy/testhdf5_7.4_GLNX86.mat", "no trajectory")]
)
def test_files_that_lack_something_say_what(imported, name, need):
    assert need in imported.refusal(public_file(name))

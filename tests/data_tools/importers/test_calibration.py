"""Gains, offsets and marks of missing values, under the names that instruments and archives give them."""

import numpy as np
import pytest
import scipy.io
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import opmix
from tests.support.importing import WHOLE, hdf5, noise, npz

COUNTS = np.random.default_rng(0).integers(1, 250, (5, 6)).astype(np.uint8)
COUNTS[[1, 3], [2, 4]] = 255
TRUE = np.where(COUNTS == 255, np.nan, 0.5 * COUNTS - 32)
AXES = {"t": np.arange(5.0), "x": np.arange(6.0)}


def in_zarr(path, attrs):
    group = zarr.open_group(path, mode="w")
    for name, values in (AXES | {"u": COUNTS}).items():
        group.create_array(name, data=values, attributes=attrs if name == "u" else {})


CONTAINERS = {
    "HDF5": lambda path, attrs: hdf5(path, AXES | {"u": COUNTS}, {"u": attrs}),
    "HDF5's root": lambda path, attrs: hdf5(path, AXES | {"u": COUNTS}, {"/": attrs}),
    "NetCDF": lambda path, attrs: xarray.Dataset({"u": (("t", "x"), COUNTS, attrs)}, AXES).to_netcdf(path),
    "Zarr": in_zarr,
    "NumPy": lambda path, attrs: npz(path, **AXES, u=COUNTS, **attrs),
    "MATLAB": lambda path, attrs: scipy.io.savemat(path, AXES | {"u": COUNTS} | attrs),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "names",
    [
        ("gain", "offset", "nodata"),
        ("Slope", "Intercept", "FillValue"),
        ("scale_factor", "add_offset", "missing_value"),
    ],
)
def test_counts_become_their_true_values(tmp_path, imported, container, names):
    CONTAINERS[container](tmp_path / "a.dat", dict(zip(names, (0.5, -32.0, 255), strict=True)))
    (found,) = imported(tmp_path / "a.dat", *WHOLE)
    assert_array_equal(found.fields[:, 0], TRUE)
    assert not found.params


def test_a_solvers_slope_is_a_parameter(tmp_path, imported):
    (found,) = imported(npz(tmp_path / "a.npz", **AXES, u=noise(5, 6), kind=COUNTS, slope=0.5), *WHOLE)
    assert_array_equal(found.fields[:, 1], COUNTS)
    assert found.params == {"slope": 0.5}


def test_floats_that_may_be_scaled_already_are_kept_and_named(tmp_path, imported):
    path = hdf5(tmp_path / "a.h5", AXES | {"u": noise(5, 6)}, {"u": {"scale": 2.0, "offset": 3.0}})
    assert_array_equal(imported(path, *WHOLE)[0].fields[:, 0], noise(5, 6))
    assert "u states scale 2 and offset 3" in imported.notes


@pytest.mark.parametrize("limits", [{"valid_range": [0, 250]}, {"valid_max": 250}, {"valid_min": 0, "valid_max": 250}])
def test_values_outside_the_valid_range_are_missing(tmp_path, imported, limits):
    path = hdf5(tmp_path / "a.h5", AXES | {"u": COUNTS}, {"u": {"scale_factor": 0.5, "add_offset": -32, **limits}})
    assert_array_equal(imported(path, *WHOLE)[0].fields[:, 0], TRUE)


def test_the_valid_range_of_packed_values_does_not_outlast_their_unpacking(tmp_path, imported):
    pressure = 1e5 + noise(5, 6).astype(float)
    dataset = xarray.Dataset({"p": (("t", "x"), pressure, {"valid_range": [-32000, 32000]})}, AXES)
    dataset.to_zarr(tmp_path / "a.zarr", consolidated=False)
    assert_allclose(imported(tmp_path / "a.zarr", *WHOLE)[0].fields[:, 0], pressure, rtol=1e-7)


def test_a_valid_range_does_not_outlast_arithmetic_on_an_xarray(tmp_path):
    celsius = xarray.Dataset({"air": (("t", "x"), noise(5, 6), {"valid_range": [150.0, 400.0]})}, AXES)
    opmix.import_dataset(celsius, tmp_path / "d", split="train=1")
    assert_array_equal(opmix.open_dataset(tmp_path / "d")[0].fields[:, 0], celsius.air)


@pytest.mark.parametrize(("names", "marks_valid"), [(("data", "mask"), False), (("u", "u_mask"), True)])
def test_a_mask_that_was_saved_beside_its_array_hides_its_values(tmp_path, imported, names, marks_valid):
    masked = np.ma.masked_greater(noise(5, 6), 1)
    arrays = (masked.filled(0), ~masked.mask) if marks_valid else (masked.data, masked.mask)
    path = npz(tmp_path / "a.npz", **AXES, **dict(zip(names, arrays, strict=True)))
    assert_array_equal(imported(path, *WHOLE)[0].fields, masked.filled(np.nan)[:, None])
    (found,) = imported(path, *WHOLE, "--inputs", names[1])
    assert_array_equal([found.fields[:, 0], found.forcing[:, 0]], arrays)

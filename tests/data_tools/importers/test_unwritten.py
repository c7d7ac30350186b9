"""What a file only has room for is no data."""

import shutil

import h5py
import numpy as np
import pandas
import pytest
import xarray
import zarr
from numpy.testing import assert_array_equal

from tests.support.importing import WHOLE, noise, stacked
from tests.support.labelled import saved

VALID = {"valid_time_start": "2000-01-03", "valid_time_stop": "2000-01-05"}


def era5(first, stop, attrs, padding=np.nan):
    times = pandas.date_range("2000", periods=32, freq="6h")
    coordinates = {"time": times, "latitude": np.linspace(90, -90, 5), "longitude": np.arange(8) * 45.0}
    values = np.full((32, 5, 8), padding, np.float32)
    values[first:stop] = noise(32, 5, 8)[first:stop]
    return xarray.Dataset({"t2m": (tuple(coordinates), values)}, coordinates, attrs)


@pytest.mark.parametrize(
    ("name", "first", "stop", "attrs", "padding"),
    [
        ("a.zarr", 8, 20, VALID, np.nan),
        ("a.nc", 8, 20, VALID, 0),
        ("a.nc", 8, 24, VALID | {"valid_time_stop_era5t": "2000-01-06"}, np.nan),
        ("a.nc", 8, 32, VALID, np.nan),  # later frames were added, and the attribute has stayed
        ("a.zarr", 7, 22, {}, np.nan),
    ],
)
def test_arco_era5_is_cut_to_its_valid_times(tmp_path, imported, name, first, stop, attrs, padding):
    whole = era5(first, stop, attrs, padding)
    options = {"zarr_format": 2, "encoding": {"t2m": {"chunks": (3, 5, 8)}}} if name == "a.zarr" else {}
    (found,) = imported(saved(whole, tmp_path / name, **options), *WHOLE)
    assert_array_equal(found.fields[:, 0], whole.t2m[first:stop])
    assert_array_equal(found.times, 6 * np.arange(first, stop))
    assert f"frames {first} to {stop - 1} of its 32" in imported.notes


def test_frames_within_the_valid_times_go_by_the_files_numbers(tmp_path, imported):
    whole = era5(8, 20, VALID)
    path = saved(whole, tmp_path / "a.nc")
    assert_array_equal(imported(path, *WHOLE, "--frames", "9:14")[0].fields[:, 0], whole.t2m[9:14])
    assert_array_equal(imported(path, *WHOLE, "--frames", ":5")[0].fields[:, 0], whole.t2m[8:13])


def preallocated(path, shape, chunks, fill, key, values):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("u", shape, "f4", chunks=chunks, fillvalue=fill)[key] = values
    else:
        group = zarr.open_group(path, mode="w", zarr_format=int(path.stem))
        group.create_array("u", shape=shape, chunks=chunks, dtype="f4", fill_value=fill)[key] = values
    return path


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 60))])
def test_a_run_that_stopped_early_ends_with_its_last_frame(tmp_path, imported, seed):
    random = np.random.default_rng(seed)
    name, fill = ["2.zarr", "3.zarr", "a.h5"][seed % 3], [0, np.nan, -9999, 1][seed % 4]
    values = noise(int(random.integers(2, 5)), int(random.integers(3, 8)), 6)
    order = random.permutation(3)
    shape, chunks = np.array([4, 12, 6]), random.integers([1, 1, 3], [3, 5, 7])
    key = tuple(slice(size) for size in np.array(values.shape)[order])
    sizes = tuple(shape[order].tolist()), tuple(chunks[order].tolist())
    path = preallocated(tmp_path / name, *sizes, fill, key, values.transpose(order))
    dataset = imported(path, "--axes", ",".join(np.array(["sample", "time", "x"])[order]), *WHOLE)
    assert_array_equal(stacked(dataset)[:, :, 0], values)
    assert "never written, and are left out" in imported.notes and "--fill-value" not in imported.notes


@pytest.mark.parametrize(("zeros", "frames"), [([0], 8), ([0, 7], 7), ([3, 4, 7], 8)])
def test_chunks_of_zeros_that_zarr_omits_are_kept_and_named(tmp_path, imported, zeros, frames):
    values = noise(8, 6)
    values[zeros] = 0
    path = preallocated(tmp_path / "3.zarr", (8, 6), (1, 6), 0, ..., values)
    assert_array_equal(imported(path, "--axes", "time,x", *WHOLE)[0].fields[:, 0], values[:frames])
    assert "are read as 0. If they are missing, give --fill-value=0" in imported.notes
    assert np.isnan(imported(path, "--axes", "time,x", *WHOLE, "--fill-value=0")[0].fields[zeros[0]]).all()


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_an_array_that_only_the_index_has_is_left_out(tmp_path, imported):
    whole = era5(0, 32, {})
    whole.assign(sst=whole.t2m + 1).to_zarr(path := tmp_path / "a.zarr", zarr_format=2, consolidated=True)
    shutil.rmtree(path / "sst")
    assert imported(path).description.fields == ("t2m",) and "not there, and left out: sst" in imported.notes

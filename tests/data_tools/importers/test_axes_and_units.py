"""Axes go by their names, units are never mixed, and values are what the writing library reads back."""

import re

import numpy as np
import pytest
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from opmix import Axis, Grid, Trajectory, open_dataset, write_dataset
from tests.support.importing import WHOLE, boundaries, noise, stacked
from tests.support.labelled import opened, plane, saved


@pytest.mark.parametrize(
    "change",
    [
        lambda run: run.transpose("y", "time", "x"),
        lambda run: run.isel(y=slice(None, None, -1)),
        lambda run: run.assign_coords(x=("x", run.x.values * 1000, {"units": "m"})),
        lambda run: run.assign(u=(run.u.astype(float) - 273.15).assign_attrs(units="degC")),
        lambda run: run.assign_coords(time=("time", run.time.values * 60, {"units": "minutes since 2020-01-01"})),
    ],
    ids=["order", "direction", "length", "field", "time"],
)
def test_a_file_in_other_terms_is_put_in_the_first_ones(imported, tmp_path, change):
    run = plane(u="K")
    run.x.attrs["units"] = "km"
    other = run.assign(u=(-run.u).assign_attrs(run.u.attrs))
    files = [
        saved(run, tmp_path / "a.nc"),
        saved(change(other), tmp_path / "b.nc"),
        saved(change(run), tmp_path / "c.nc"),
    ]
    dataset = imported(*files, *WHOLE)  # of which the last is known as a copy of the first
    assert_allclose(stacked(dataset)[:, :, 0], [run.u, other.u], atol=1e-6)
    assert (dataset.description.units, dataset.description.dt) == ({"u": "K", "x": "km"}, 0.5)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (plane(u="Pa"), "u in Pa"),
        (plane(u="K", time_attrs={"units": "hours since 2020-01-01", "calendar": "360_day"}), "calendar 360_day"),
    ],
)
def test_units_and_calendars_that_do_not_convert_are_refused(imported, tmp_path, other, cause):
    assert cause in imported.refusal(saved(plane(u="K"), tmp_path / "a.nc"), saved(other, tmp_path / "b.nc"))


@pytest.mark.parametrize("longitudes", [[352, 354, 356, 358, 0, 2, 4, 6], [0, 2, 4, 6, 352, 354, 356, 358]])
def test_a_region_may_lie_across_the_meridian(imported, tmp_path, longitudes):
    east = (np.array(longitudes) + 180) % 360 - 180
    values = east + noise(5, 3, 1)
    source = xarray.Dataset({"t": (("time", "lat", "lon"), values)}, {"lat": [40, 42, 44], "lon": longitudes})
    dataset = imported(saved(source, tmp_path / "a.nc"), *WHOLE)
    assert_allclose((dataset.description.domain.axes[1].points() + 180) % 360 - 180, np.sort(east))
    assert_allclose(dataset[0].fields[:, 0], np.sort(east) + noise(5, 3, 1), atol=1e-6)


def test_a_chebyshev_axis_lies_between_walls(imported, tmp_path):
    z = -np.cos(np.pi * (np.arange(8) + 0.5) / 8)
    source = xarray.Dataset({"u": (("time", "z"), np.outer(np.arange(1, 7), 1 - z**2))}, {"z": z})
    dataset = imported(saved(source, tmp_path / "a.nc"), *WHOLE)
    assert boundaries(dataset) != ["periodic"]
    assert_allclose(dataset.description.domain.axes[0].points(), z)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_unsigned_and_packed_integers_are_what_xarray_reads(imported, tmp_path, name):
    source = plane()
    stored = np.arange(1, 241, 2, dtype="u1").reshape(6, 5, 4).view("i1")
    source["u"] = (source.u.dims, stored, {"_Unsigned": "true", "scale_factor": 0.5})
    path = saved(source, tmp_path / name)
    assert opened(path).u.max() == 119.5
    assert_array_equal(imported(path, *WHOLE, "--periodic", "none")[0].fields[:, 0], opened(path).u)


def test_zarrs_fill_value_of_zero_marks_nothing_missing(imported, tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    rain = noise(6, 8).clip(0)
    for name, values, axes in (("rain", rain, ["time", "x"]), ("x", np.arange(8.0), ["x"])):
        group.create_array(name, data=values, fill_value=0, attributes={"_ARRAY_DIMENSIONS": axes})
    dataset = imported(tmp_path / "a.zarr", *WHOLE, "--periodic", "none")
    assert_array_equal(dataset[0].fields[:, 0], rain)
    assert_allclose(dataset.description.domain.axes[0].points(), np.arange(8))


def blown_up():
    values = noise(6, 12, 5, 4).astype(float)
    values[4, 8:] *= np.array([1e3, 1e9, 1e16, 1e24])[:, None, None]
    return values


FAULTS = [
    (blown_up(), r"blows up in .*trajectory 4\b.*frame 8"),
    (1e6 + 0.007 * noise(6, 12, 5, 4).astype(float), "float32"),
]


@pytest.mark.parametrize(("values", "warning"), FAULTS)
def test_values_that_would_spoil_the_statistics_are_warned_of(imported, tmp_path, values, warning):
    source = plane(frames=12, samples=6)
    imported(saved(source, tmp_path / "clean.nc"), *WHOLE)
    assert "Warning" not in imported.notes
    imported(saved(source.assign(u=(source.u.dims, values)), tmp_path / "a.nc"), *WHOLE)
    assert re.search(f"Warning: u .*{warning}", imported.notes)


@pytest.mark.parametrize(("values", "warning"), FAULTS)
def test_write_dataset_makes_the_same_checks_and_keeps_units(tmp_path, values, warning):
    described = {
        "family": "a",
        "domain": Grid((Axis("x", 5), Axis("y", 4))),
        "fields": ["u"],
        "dt": 1,
        "given_frames": 2,
    }
    units = {"units": {"u": "K"}, "time_units": "days since 2000-01-01", "calendar": "noleap"}
    with pytest.warns(UserWarning, match=warning):
        write_dataset(tmp_path / "a", {"train": [Trajectory(one[:, None]) for one in values]}, **described, **units)
    assert vars(open_dataset(tmp_path / "a").description).items() >= units.items()

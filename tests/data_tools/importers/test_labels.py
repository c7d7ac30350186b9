"""Values go by their labels: of components, of variables, of groups, and of a single lead."""

import netCDF4
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import opmix
from tests.support.importing import WHOLE, noise, stacked
from tests.support.labelled import plane, saved

PLAIN = (*WHOLE, "--periodic", "none")


def vectors(**axes):
    run = plane(frames=8)
    shape = (*map(len, axes.values()), *run.u.shape)
    return run.assign(u=((*axes, *run.u.dims), noise(*shape))).assign_coords(axes)


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
@pytest.mark.parametrize(
    ("axes", "names"),
    [
        ({"component": ["x", "y"]}, ["u_x", "u_y"]),
        ({"variable": ["u10", "v10"]}, ["u10", "v10"]),
        ({"level": [5, 8], "component": ["x", "y"]}, ["u_x_5", "u_y_5", "u_x_8", "u_y_8"]),
    ],
)
def test_components_are_matched_by_their_labels(imported, tmp_path, axes, names, suffix):
    run = vectors(**axes).assign_coords(
        {axis: np.array(some, object) for axis, some in axes.items() if axis != "level"}
    )
    later = run.isel(time=slice(4, None), **dict.fromkeys(axes, slice(None, None, -1))).transpose(
        *list(axes)[::-1], ...
    )
    files = saved(run.isel(time=slice(4)), tmp_path / f"a.{suffix}"), saved(later, tmp_path / f"b.{suffix}")
    dataset = imported(*files, *PLAIN)
    assert list(dataset.description.fields) == names
    assert_array_equal(dataset[0].fields.swapaxes(0, 1), run.u.values.reshape(-1, 8, 5, 4))


@pytest.mark.parametrize("selection", [lambda at: at, lambda at: [at]], ids=["scalar", "axis of one"])
@pytest.mark.parametrize("axes", [{"component": ["x", "y"]}, {"variable": ["u10", "v10"]}])
def test_a_file_for_each_label_gives_what_the_whole_gives(imported, tmp_path, axes, selection):
    run = vectors(**axes)
    fields = imported(saved(run, tmp_path / "whole.nc"), *PLAIN).description.fields
    files = [saved(run.isel(dict.fromkeys(axes, selection(at))), tmp_path / f"{at}.nc") for at in range(2)]
    dataset = imported(*files, *PLAIN)
    assert dataset.description.fields == fields
    assert_array_equal(dataset[0].fields.swapaxes(0, 1), run.u)


def test_labels_may_be_characters_in_another_variable(imported, tmp_path):
    run = vectors(channel=[0, 1]).assign_coords(name=("channel", np.array([b"salt", b"heat"])))
    dataset = imported(saved(run, tmp_path / "a.nc", format="NETCDF3_CLASSIC"), *PLAIN)
    assert dataset.description.fields == ("salt", "heat")


@pytest.mark.parametrize("lead", ["prediction_timedelta", "step", "lead_time"])
@pytest.mark.parametrize("selection", [1, [1]], ids=["scalar", "axis of one"])
def test_a_single_lead_is_added_to_the_starts(imported, tmp_path, lead, selection):
    run = vectors(**{lead: np.array([0, 720], "m8[m]").astype("m8[ns]")}).isel({lead: selection})
    dataset = imported(saved(run, tmp_path / "a.nc"), *PLAIN)
    assert dataset.description.time_units == "hours since 2020-01-01" and lead in imported.notes
    assert_array_equal(dataset[0].times, run.time + 12)


def test_a_lead_is_not_added_to_valid_times(imported, tmp_path):
    run = plane().assign_coords(forecast_period=((), 12, {"units": "hours"}))
    run.time.attrs = run.time.attrs | {"standard_name": "time"}
    assert_array_equal(imported(saved(run, tmp_path / "a.nc"), *PLAIN)[0].times, run.time)


def test_dates_may_be_text_and_in_any_order(imported, tmp_path):
    order = [3, 0, 1, 5, 4, 2]
    run = plane().assign_coords(time=[f"2020-03-0{day}T06:00" for day in range(1, 7)])
    dataset = imported(saved(run.isel(time=order), tmp_path / "a.nc"), *PLAIN)
    assert_array_equal(dataset[0].times.astype("M8[s]"), run.time.values.astype("M8[s]"))
    assert_array_equal(dataset[0].fields[:, 0], run.u)


@pytest.mark.parametrize("second_start", [0, 3])
def test_each_group_has_its_own_times(imported, tmp_path, second_start):
    runs = plane(samples=2)
    for at, start in enumerate((0, second_start)):
        run = runs.isel(sample=at).assign_coords(time=("time", runs.time.values + start, runs.time.attrs))
        run.to_netcdf(tmp_path / "a.nc", group=f"part{at}", mode="a" if at else "w")
    dataset = imported(tmp_path / "a.nc", *PLAIN)
    assert dataset.description.fields == ("u",) and len(dataset) == (1 if second_start else 2)
    assert_array_equal(stacked(dataset).reshape(runs.u.shape), runs.u)


def test_x_y_and_z_may_be_the_fields_of_a_system(imported, tmp_path):
    values = noise(3, 9)
    source = xarray.Dataset({name: ("time", row) for name, row in zip("xyz", values, strict=True)}, {"time": range(9)})
    assert_array_equal(imported(saved(source, tmp_path / "a.nc"), *WHOLE)[0].fields, values.T)


def test_flags_and_further_coordinates_are_named_and_not_predicted(imported, tmp_path):
    run = plane(quality="", u="").assign_coords(tide=("time", np.arange(6.0)))
    run.u.attrs["ancillary_variables"] = "quality"
    assert imported(saved(run, tmp_path / "a.nc"), *PLAIN).description.fields == ("u",)
    assert "Left out: quality" in imported.notes and "not used: tide" in imported.notes


def test_an_xarray_that_is_still_packed_is_unpacked(tmp_path):
    run = plane()
    run.u[:, 0, 0] = np.nan
    path = saved(run, tmp_path / "a.nc", encoding={"u": {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -999}})
    opmix.import_dataset(xarray.load_dataset(path, mask_and_scale=False), tmp_path / "out", split="train=1")
    with netCDF4.Dataset(path) as file:
        assert_allclose(opmix.open_dataset(tmp_path / "out")[0].fields[:, 0], file["u"][:].filled(np.nan), rtol=1e-6)


def test_times_may_jitter_about_an_even_step(imported, tmp_path):
    def written(solver_step):
        return plane(frames=40).assign_coords(time=np.round(np.arange(40) / solver_step) * solver_step)

    dataset = imported(saved(written(0.037), tmp_path / "a.nc"), *PLAIN)
    assert dataset.description.dt == 1 and "jitter" in imported.notes
    assert_array_equal(dataset[0].times, written(0.037).time)
    assert "uneven time steps" in imported.refusal(saved(written(0.23), tmp_path / "b.nc"))

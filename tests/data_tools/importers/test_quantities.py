"""Time series that come with the fields. Each is a known function of its run and its time."""

import numpy as np
import pandas
import pytest
import xarray

from opmix import import_dataset, open_dataset
from tests.support.importing import WHOLE, npz

TIMES = np.arange(8) / 2
X = np.arange(12) / 12


def drag(run, times):
    return 1.25 + run + 0.3 * np.asarray(times)


def case(run, times=TIMES, **series):
    u = np.sin(2 * np.pi * X + times[:, None] + 0.4 * run) + run
    along = {name: ("time", values) for name, values in series.items()}
    return xarray.Dataset({"u": (("time", "x"), u)} | along, {"time": times, "x": X})


def assert_drags(dataset, runs, times=TIMES):
    assert dataset.description.quantities[0] == "drag" and len(dataset) == len(runs)
    for trajectory in dataset:
        run = round(float(trajectory.fields.mean()))
        np.testing.assert_allclose(trajectory.quantities[:, 0], drag(run, times), rtol=1e-6)


def test_series_are_quantities_unless_they_are_inputs_counters_or_clocks(imported, tmp_path):
    others = {"inflow": np.cos(TIMES), "step": 10.0 * np.arange(8), "cpu_time": TIMES**2, "nu": np.full(8, 0.1)}
    data = case(0, drag=drag(0, TIMES), **others).assign(force=(("time", "axis"), np.outer(TIMES, [0.1, 0.2])))
    data.drag.attrs["units"] = "N"
    data.to_netcdf(path := tmp_path / "a.nc")
    dataset = imported(path, "--inputs", "inflow", *WHOLE)
    assert (dataset.description.quantities, dataset.description.forcing) == (
        ("drag", "force_0", "force_1"),
        ("inflow",),
    )
    assert dataset.description.units["drag"] == "N"
    assert_drags(dataset, [0])
    chosen = imported(path, "--quantities", "cd=drag,step", "--frames", "1::2", *WHOLE)
    assert chosen.description.quantities == ("cd", "step")
    np.testing.assert_allclose(chosen[0].quantities, np.stack([drag(0, TIMES), others["step"]], 1)[1::2], rtol=1e-6)
    assert imported(path, "--quantities", "none", *WHOLE)[0].quantities is None
    assert "Did you mean drag" in imported.refusal(path, "--quantities", "darg")
    assert "names it too" in imported.refusal(path, "--quantities", "drag", "--inputs", "drag")


def test_they_follow_their_frames_through_joining_and_appending(imported, tmp_path):
    for name, some in (("b", slice(0, 3)), ("a", slice(3, 6)), ("later", slice(5, 8))):
        case(0, TIMES[some], drag=drag(0, TIMES[some])).to_netcdf(tmp_path / f"{name}.nc")
    assert_drags(imported(tmp_path / "a.nc", tmp_path / "b.nc", *WHOLE), [0], TIMES[:6])
    import_dataset(tmp_path / "later.nc", imported.out, append=True)
    assert_drags(open_dataset(imported.out), [0])


def test_a_dataset_without_them_takes_files_that_have_them(imported, tmp_path):
    case(0).to_netcdf(tmp_path / "a.nc")
    imported(tmp_path / "a.nc", *WHOLE)
    import_dataset(case(1, drag=drag(1, TIMES)), imported.out, append=True)
    assert [one.quantities for one in open_dataset(imported.out)] == [None, None]


@pytest.mark.parametrize("layout", ["numbers", "folders", "one table", "netcdf"])
def test_tables_beside_the_fields_go_to_their_runs_and_times(imported, tmp_path, layout):
    finer = np.arange(-1, 40) * 0.13
    tables = []
    for run in (1, 2, 10):
        folder = tmp_path / "data" / (f"case{run}" if layout == "folders" else "")
        folder.mkdir(parents=True, exist_ok=True)
        ending = "" if layout == "folders" else f"_{run}"
        case(run).to_netcdf(folder / f"wake{ending}.nc")
        table = pandas.DataFrame({"time": finer, "iteration": np.arange(41), "drag": drag(run, finer)})
        tables.insert(0, table.assign(case=f"wake_{run}"))
        if layout == "netcdf":
            table.set_index("time").to_xarray().to_netcdf(folder / f"forces{ending}.nc")
        elif layout != "one table":
            table.to_csv(folder / f"forces{ending}.csv", index=False)
    if layout == "one table":
        pandas.concat(tables).to_csv(folder / "forces.csv", index=False)
    dataset = imported(tmp_path / "data", *WHOLE)
    assert dataset.description.quantities == ("drag",)
    assert_drags(dataset, range(3))


def test_a_table_serves_only_its_own_run_and_the_times_that_it_covers(imported, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for run in (0, 1):
        case(run).to_netcdf(folder / f"wake_{run}.nc")
    pandas.DataFrame({"time": TIMES[2:], "drag": drag(1, TIMES[2:])}).to_csv(folder / "forces_1.csv", index=False)
    dataset = imported(folder, *WHOLE)
    assert np.isnan(dataset[0].quantities).all()
    np.testing.assert_allclose(dataset[1].quantities[:, 0], [np.nan, np.nan, *drag(1, TIMES[2:])], rtol=1e-6)
    assert "drag has no value at 10 frame(s)" in imported.notes
    (folder / "forces_1.csv").rename(folder / "forces.csv")
    assert "no value for any frame" in imported.refusal(folder, "--quantities", "drag")


def test_a_table_beside_the_fields_may_hold_an_input_too(imported, tmp_path):
    case(0).to_netcdf(tmp_path / "a.nc")
    pandas.DataFrame({"time": TIMES, "drag": drag(0, TIMES), "inflow": TIMES / 3}).to_csv(
        tmp_path / "a.csv", index=False
    )
    dataset = imported(tmp_path / "a.nc", tmp_path / "a.csv", "--inputs", "inflow", *WHOLE)
    assert_drags(dataset, [0])
    np.testing.assert_allclose(dataset[0].forcing[:, 0, 5], TIMES / 3, rtol=1e-6)


def test_plain_arrays_and_a_file_for_each_frame(imported, tmp_path):
    u = np.stack([case(run).u for run in range(5)])
    path = npz(tmp_path / "a.npz", u=u, t=TIMES, x=X, drag=np.stack([drag(run, TIMES) for run in range(5)]))
    assert_drags(imported(path, *WHOLE), range(5))
    (folder := tmp_path / "frames").mkdir()
    for number in range(8):
        case(0, drag=drag(0, TIMES)).isel(time=number).to_netcdf(folder / f"frame_{number}.nc")
    assert_drags(imported(folder, *WHOLE), [0])


def test_steady_samples_have_a_number_each(imported, tmp_path):
    runs = np.arange(5)
    data = xarray.concat([case(run).isel(time=0, drop=True) for run in runs], "sample")
    data.assign(Re=("sample", 10.0 + runs), flux=("sample", runs / 7), drag=("sample", drag(runs, 0))).to_netcdf(
        path := tmp_path / "a.nc"
    )
    dataset = imported(path, *WHOLE)
    assert dataset.description.parameters == ("Re", "flux")
    assert_drags(dataset, runs, [0])
    assert imported(path, "--quantities", "drag,flux", *WHOLE).description.parameters == ("Re",)
    data.to_netcdf(path)
    pandas.DataFrame({"drag": drag(runs, 0)}).to_csv(tmp_path / "results.csv", index=False)
    assert_drags(imported(path, tmp_path / "results.csv", *WHOLE), runs, [0])

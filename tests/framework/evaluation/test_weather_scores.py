"""Scores against lead time, the climatology and ensembles, checked with xskillscore on the file of `opmix predict`."""

import numpy as np
import pytest
import xarray
import xskillscore

import opmix
from data_tools.dates import phases_of_dates
from data_tools.loading.climatology import Climatology
from launchers.cli import main
from tests.support.warm import warm_jobs

SPACE = ["latitude", "longitude"]
GIVEN, STEPS, MEMBERS = 3, 4, 6
LAUNCH = ["recipe=fit", "size=smoke", "cluster=local", f"evaluate.max_steps={STEPS}", f"evaluate.members={MEMBERS}"]


@pytest.fixture(scope="module")
@warm_jobs()
def weather(tmp_path_factory):
    """Ten years of months, of which seven are trained on; and a run's scores."""
    folder = tmp_path_factory.mktemp("weather")
    sphere = opmix.Sphere(6, 12, "cell-centred")
    axes = {"time": xarray.date_range("2001-01-01", periods=120, freq="MS"), "latitude": np.arange(75.0, -90, -30)}
    axes["longitude"] = np.arange(0.0, 360, 30)
    noise = np.random.default_rng(0).standard_normal((121, 6, 12))
    seasons = np.multiply.outer(np.cos(np.pi * np.arange(120) / 6), np.repeat(axes["latitude"][:, None] / 5, 12, 1))
    truth = xarray.DataArray(280 + seasons + noise[1:] + noise[:-1], axes, attrs={"units": "K"}).astype("float32")
    truth.to_dataset(name="t").to_netcdf(folder / "w.nc")
    options = ["--split", "train=0.7,val=0.2,id=0.1", "--given-frames", str(GIVEN)]
    assert main(["import", str(folder / "w.nc"), "--out", str(folder / "w"), *options]) == 0
    metric = "+evaluate.metrics.most._target_=tests.support.own_code.largest_error"
    run = opmix.launch(*LAUNCH, metric, f"dataset={folder / 'w'}", f"run_dir={folder / 'run'}")
    return run, truth.astype(float), xarray.DataArray(sphere.area_shares(), dims=SPACE)


def predicted(run, *options):
    arguments = [str(run.folder), str(run.folder.parent / "w"), "--split", "id", "--start", str(GIVEN)]
    assert main(["predict", *arguments, "--steps", str(STEPS), "--out", str(run.folder / "f.nc"), *options]) == 0
    return xarray.load_dataset(run.folder / "f.nc")["t"].astype(float).squeeze(drop=True)


def test_errors_by_lead_are_those_of_xskillscore(weather):
    run, whole, weights = weather
    scores = run.metrics["families"]["w"]["id"]
    forecast = predicted(run)
    truth = whole.sel(time=forecast.time)
    train = opmix.open_dataset(run.folder.parent / "w", "train")
    phases = phases_of_dates(truth.time.values, train.description.time_units, "")
    normals = truth.copy(data=Climatology.of(train, ["year"]).at(phases)[:, 0].astype(float))
    monthly = whole[:84].groupby("time.month").mean().sel(month=truth.time.dt.month)
    seasons = 280 + truth.latitude / 5 * np.cos(np.pi * (truth.time.dt.month - 1) / 6)
    assert abs(normals - seasons).mean() < abs(monthly - seasons).mean()
    last_given = whole.shift(time=1).sel(time=truth.time[0], drop=True).broadcast_like(truth)
    expected = {
        f"{name}{score}_by_lead": function(frames, truth, SPACE, weights)
        for name, frames in (("", forecast), ("climatology_", normals), ("persistence_", last_given))
        for score, function in (("rmse", xskillscore.rmse), ("bias", xskillscore.me))
    }
    both, own, true = (
        ((one - normals) * (other - normals)).weighted(weights).mean(SPACE)
        for one, other in ((forecast, truth), (forecast, forecast), (truth, truth))
    )
    for name, values in (expected | {"acc_by_lead": both / np.sqrt(own * true)}).items():
        assert scores[name]["t"] == pytest.approx(values.values, abs=1e-3), name
    assert scores["metrics_by_lead"]["most"] == pytest.approx(abs(forecast - truth).max(SPACE).values, abs=1e-3)


def test_a_forecast_file_has_the_members_that_python_gives(weather):
    run, whole, _ = weather
    members = predicted(run, "--members", "3")
    assert members.sizes == {"member": 3, "time": STEPS, "latitude": 6, "longitude": 12}
    history = whole.sel(time=whole.time < members.time[0])
    expected = opmix.load(run).rollout(history, STEPS, members=3).detach()[:, 0, :, 0]
    assert members.transpose("member", ...).values == pytest.approx(expected, abs=1e-3)
    assert (members.std("member") > 0).all() and not members.equals(predicted(run, "--members", "3", "--seed", "1"))


def test_the_report_says_what_the_split_is(weather):
    page = (weather[0].folder / "report.html").read_text()
    assert "recipe=fit" in page and "climatology" in page and "most" in page
    assert "± 0" not in page and "new trajectories" not in page

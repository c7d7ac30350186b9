"""One truth, stored in many ways, gives one forecast from `rollout`, `opmix predict` and evaluation."""

import re

import numpy as np
import pytest
import torch
import xarray
from numpy.testing import assert_allclose

import opmix
from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.rollouts import beside_truth, score_rollouts
from framework.evaluation.scoring.summary import attributions_among
from framework.evaluation.settings import EvaluationSettings
from framework.inference.matching import view_for
from framework.placement.process_group import ProcessGroup
from launchers.cli import main
from tests.support.models import randomised, save

GIVEN, STEPS = 6, 2
HOURS = {"units": "hours since 2020-01-01"}
pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")


def truth_on(geometry):
    """Two samples of travelling waves: a temperature on two levels and a wind, or on the plane just one of each."""
    if geometry == "plane":
        coords = {"x": ("x", np.arange(12) / 6, {"units": "m"}), "y": ("y", np.arange(8) / 7, {"units": "m"})}
    elif geometry == "region":
        coords = {"lat": np.linspace(30, 44, 8), "lon": np.linspace(340, 351, 12)}
    else:
        coords = {"lat": np.linspace(78.75, -78.75, 8), "lon": np.arange(12) * 30.0}
    data = xarray.Dataset(coords=coords | {"time": ("time", 6.0 * np.arange(GIVEN + STEPS), HOURS)})
    along, across = ("x", "y") if geometry == "plane" else ("lon", "lat")
    angle = xarray.DataArray(2 * np.pi * np.arange(12) / 12, dims=along) + xarray.DataArray([0.0, 1.0], dims="sample")
    height, time = xarray.DataArray(np.linspace(0.2, 2, 8), dims=across), data.time / 30
    level = (
        1 if geometry == "plane" else xarray.DataArray([0.5, 0.85], {"level": ("level", [500, 850], {"units": "hPa"})})
    )
    data["t"] = (2 + level * np.sin(angle - time) * height + np.cos(2 * angle + height * time)).assign_attrs(
        units="degC"
    )
    data["u"] = (np.cos(angle + height - time) * np.exp(-time / 4)).assign_attrs(units="m s-1")
    return data.transpose("sample", "time", "level", *coords, missing_dims="ignore")


def stored_at_random(data, random):
    """The same values at the same places, in other orders and units."""
    if "lon" in data.dims and random.random() < 0.7:
        west = 30 * random.integers(-6, 1)
        data = data.assign_coords(lon=(data.lon - west) % 360 + west).sortby("lon")
    if "x" in data.dims:
        shift = random.integers(6)
        data = data.roll(x=shift).assign_coords(x=("x", 100 * (data.x.values - shift / 6), {"units": "cm"}))
        data = data.assign_coords(y=("y", 100 * data.y.values, {"units": "cm"}))
    if "level" in data.dims and random.random() < 0.5:
        data = data.assign_coords(level=("level", 100 * data.level.values, {"units": "Pa"}))
    if random.random() < 0.7:
        data = data.assign(
            u=(3.6 * data.u).assign_attrs(units="km h-1"), t=(1.8 * data.t + 32).assign_attrs(units="degF")
        )
        data = data.assign_coords(time=("time", 60 * data.time.values, {"units": "minutes since 2020-01-01"}))
    inner = [name for name in data.dims if name not in ("sample", "time")]
    data = data.isel({name: slice(None, None, random.choice([1, -1])) for name in inner})
    return data[list(random.permutation(["t", "u"]))].transpose(*random.permutation(list(data.dims)))


def as_the_truth(forecast, truth):
    """A forecast (sample, time, field, *space) in the terms of the truth, by plain arithmetic on its labels."""
    t = (forecast.t - 32) / 1.8 if forecast.t.units == "degF" else forecast.t
    u = forecast.u / 3.6 if forecast.u.units == "km h-1" else forecast.u
    data = xarray.Dataset({"t": t, "u": u})
    if "x" in data.dims:
        metres = 100 if data.x.units == "cm" else 1
        data = data.assign_coords(x=(data.x / metres + 1e-9) % 2, y=data.y / metres)
    else:
        data = data.assign_coords(lon=data.lon % 360, level=data.level / (100 if data.level.max() > 1000 else 1))
    space = truth.u.dims[2:]
    data = data.sortby(list(space)).sel({name: truth[name] for name in truth.t.dims[2:]}, method="nearest")
    channels = [data.t.isel(level=n) for n in range(2)] if "level" in data.dims else [data.t]
    return np.stack([one.transpose("sample", "time", *space).values for one in (*channels, data.u)], axis=2)


def labelled(frames, stored, truth, keeps_order):
    """Label the frames of `rollout`, whose fields and axes are in the order of training, or else in the xarray's."""
    like = stored.isel(time=slice(STEPS)).copy(deep=True)
    source = stored if keeps_order else truth
    space = [name for name in source.u.dims if name not in ("sample", "time")]
    channels = iter(frames.unbind(2))
    for name in source.data_vars:
        for level in source.level.values if "level" in source[name].dims else [None]:
            where = {} if level is None else {"level": next(v for v in like.level.values if v in (level, 100 * level))}
            values = xarray.DataArray(next(channels).numpy(), dims=["sample", "time", *space])
            like[name].loc[where] = values.transpose(*like[name].loc[where].dims).values
    return like


def evaluated(model, dataset):
    split = EvaluationSet(dataset, view_for(model, dataset, None), EvaluationSettings(effort=0))
    chunks = []
    beside_truth(model, split, split.starts, chunks.append)
    frames = torch.cat([chunk.prediction for chunk in chunks], 1).numpy()
    return split.matching.in_data_units(split.matching.order.to_data(frames)), split.matching.fields


@pytest.mark.parametrize("geometry", ["plane", "region", "globe"])
@pytest.mark.parametrize("name", ["trained", "opmix-base"])
@torch.no_grad()
def test_every_front_end_gives_one_forecast_of_every_storing(tmp_path, geometry, name):
    truth = truth_on(geometry)
    options = {"split": "train=1", "given_frames": GIVEN}
    opmix.import_dataset(truth, tmp_path / "truth", **options)
    if name == "trained":
        save(randomised(tmp_path, families=["truth"]), name := tmp_path / "model")
    model = opmix.load(name)
    expected = as_the_truth(
        labelled(model.rollout(truth.isel(time=slice(GIVEN)), STEPS, effort=0), truth, truth, True), truth
    )
    assert abs(expected - as_the_truth(truth.isel(time=[GIVEN - 1]), truth)).max() > 0.05
    for seed in range(3):
        stored = stored_at_random(truth, np.random.default_rng(seed))
        stored.to_netcdf(source := tmp_path / f"{seed}.nc")
        out = tmp_path / f"forecast-{seed}.nc"
        predicting = [f"--start={GIVEN}", f"--steps={STEPS}", "--effort=0", f"--out={out}"]
        assert main(["predict", str(name), str(source), *predicting]) == 0
        from_file = xarray.load_dataset(out)
        frames = model.rollout(xarray.load_dataset(source).isel(time=slice(GIVEN)), STEPS, effort=0)
        for forecast in (from_file, labelled(frames, stored, truth, model.takes_any_family)):
            assert_allclose(as_the_truth(forecast, truth), expected, atol=1e-5, rtol=0)
        # A dataset holds float32, and a regression magnifies that rounding. So this forecast starts from it too.
        opmix.import_dataset(source, stored_as := tmp_path / f"data-{seed}", **options)
        assert main(["predict", str(name), str(stored_as), *predicting]) == 0
        frames, fields = evaluated(model, opmix.open_dataset(stored_as))
        from_dataset = xarray.load_dataset(out)
        assert_allclose(frames, np.stack([from_dataset[field] for field in fields], axis=2), atol=1e-5, rtol=0)
        assert_allclose(np.sort(from_dataset.u, axis=None), np.sort(from_file.u, axis=None), atol=1e-4)


def test_every_front_end_gives_the_equation_in_the_names_and_units_of_the_data(tmp_path, capsys):
    x, time, speed = 5.0 * np.arange(32), 6.0 * np.arange(11), 0.4  # km, hours
    salt = 35 + sum(np.sin(2 * np.pi * k * (x - speed * time[:, None]) / 160 + k * k) / k for k in range(1, 6))
    coords = {"time": ("time", time, HOURS), "x": ("x", x, {"units": "km"})}
    data = xarray.Dataset({"salt": (("time", "x"), salt)}, coords)
    data.to_netcdf(source := tmp_path / "sea.nc")
    opmix.import_dataset(data, tmp_path / "sea", split="id=1", given_frames=10)
    model, dataset = opmix.load("opmix-base"), opmix.open_dataset(tmp_path / "sea")
    assert main(["predict", "opmix-base", str(source), "--steps=1", f"--out={tmp_path / 'out.nc'}"]) == 0
    printed = capsys.readouterr().out
    assert "with t in hours, x in km:" in printed
    split = EvaluationSet(dataset, view_for(model, dataset, None), EvaluationSettings())
    (scored,) = attributions_among(score_rollouts(model, split, split.starts, ProcessGroup(), model=model))
    for text in (printed, scored.equation, model.forecast(data, 1).equations[0]):
        assert float(re.search(r"∂t .*salt.* = − ?(\S+) ∂x .?salt", text)[1]) == pytest.approx(speed, rel=1e-3)

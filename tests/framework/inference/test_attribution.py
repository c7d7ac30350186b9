"""The effort of a call reaches a mixture, and its shares, errors and equations come back in the user's terms."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose

import opmix
from data_tools.format.dataset import open_dataset
from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.rollouts import score_rollouts
from framework.evaluation.scoring.summary import summarise
from framework.evaluation.settings import EvaluationSettings
from framework.inference.attribution import Attribution, attribution_notices
from framework.inference.matching import view_for
from framework.placement.process_group import ProcessGroup
from launchers.cli import main
from opmix import OpmixError
from tests.support.blend import Blend
from tests.support.models import family_specs, model_settings, randomised, rollout_arguments, save
from tests.support.shared import drifting

RING = opmix.Grid([opmix.Axis("x", 16)])
HISTORY = torch.from_numpy(np.stack([drifting((16,), 5, seed) for seed in range(3)]))


@pytest.fixture
def model(toys):
    settings = model_settings(window=8, forecaster={"_target_": "tests.support.blend.Blend"})
    return Blend(settings, family_specs(toys, ["line", "torus"])).eval()


def said(forecast, kind):
    return [notice.text for notice in forecast.notices if notice.kind == kind]


def labelled(names):
    coordinates = {"time": ("time", 6.0 * np.arange(5), {"units": "hours since 2020-01-01"})}
    coordinates["x"] = ("x", 2.0 * np.arange(16), {"units": "km"})
    return xr.Dataset({name: (("time", "x"), HISTORY[n, :, 0].numpy()) for n, name in enumerate(names)}, coordinates)


def test_the_mixtures_own_estimate_takes_the_place_of_a_second_start(model):
    forecast = model.forecast(HISTORY, 4, domain=RING, effort=2)
    (problem,) = model.problems
    assert (problem.effort, problem.same_equation, problem.copies) == (2, False, 1)
    spreads = HISTORY.flatten(1).std(1, correction=0)
    assert_allclose(forecast.error[..., 0], spreads[:, None] * torch.arange(1, 5) / 100, rtol=1e-5)
    assert forecast.good_for.tolist() == [2, 2, 2]
    assert_allclose(forecast.shares["equation"][..., 0], [[1, 0.9, 0.8, 0.7]] * 3, rtol=1e-6)
    assert said(forecast, "experts") == ["Shares of the 3 forecasts: equation 85%, network 15%."]
    assert forecast.equations == [f"u₀ x, dt 1\ngroup {number}" for number in range(3)]
    frames, error, good_for, notices = forecast
    assert frames is forecast.frames and error is forecast.error and len(good_for) == 3 and notices


def test_the_network_alone_has_no_shares_and_starts_a_second_time(model):
    forecast = model.forecast(HISTORY, 4, domain=RING, effort=0)
    assert [(problem.effort, problem.view.window) for problem in model.problems] == [(0, 5), (0, 3)]
    assert forecast.error.isfinite().all()
    assert not (forecast.shares or said(forecast, "experts")) and forecast.equations == [None] * 3


def test_an_ensemble_is_spread_by_the_mixtures_estimate(model):
    forecast = model.forecast(HISTORY, 3, domain=RING, members=4)
    assert [problem.copies for problem in model.problems] == [5]
    distances = (forecast.frames - model.forecast(HISTORY, 3, domain=RING).frames).square().mean(-1).sqrt()
    assert_allclose(distances[:, :, 0], forecast.error[:, 0].expand(4, -1, -1), rtol=1e-3)
    assert forecast.shares["network"].shape == (3, 3, 1)


def test_samples_of_one_equation_stay_together_though_their_boundaries_look_different(model):
    history = HISTORY.clone()
    history[1] += torch.linspace(0, 20, 16)
    model.forecast(history, 1)
    assert [len(problem.params) for problem in model.problems] == [1, 1, 1]
    forecast = model.forecast(history, 1, same_equation=True)
    assert len(model.problems[-1].params) == 3 and model.problems[-1].same_equation
    assert "sample" not in said(forecast, "equation")[0]


def test_equations_and_shares_have_the_users_names_order_and_units(model):
    terrain = xr.Dataset({"height": ("x", np.arange(16.0))})
    forecast = model.forecast(labelled(["salt", "heat"]), 2, static=terrain)
    assert forecast.equations == ["salt heat height x, dt 6\ngroup 0"]
    assert said(forecast, "equation")[0].startswith("An equation carried the forecast, with t in hours, x in km:")
    first, second = model.families["torus"].description.fields
    turned = model.forecast(labelled([second, first]), 1, family="torus")
    assert_allclose(turned.shares["equation"][0, 0], [0.9, 1])
    plain = model.forecast(HISTORY[:1], 1, static=HISTORY[:1, 0])
    assert plain.equations[0].startswith("u₀ static₀ x, dt 1")
    assert "with t in frames, x in cells:" in said(plain, "equation")[0]
    assert model.forecast(HISTORY[:1], 1, dt=0.25).equations[0].startswith("u₀ x, dt 0.25")


def test_only_a_few_equations_are_printed_and_none_that_did_not_carry_its_forecast(model):
    attributions = [Attribution({"equation": 0.9, "modes": 0.1}, f"number {n // 2}") for n in range(10)]
    attributions[0] = Attribution({"equation": 0.4, "modes": 0.6}, "a weak one")
    _, notice = attribution_notices(attributions, replace(model.families["line"].description, dt=0.5, domain=RING))
    assert [line.strip() for line in notice.text.splitlines()] == [
        "An equation carried 9 of the 10 forecasts:",
        *("sample 1:", "number 0", "sample 2 and 1 more:", "number 1", "sample 4 and 1 more:", "number 2"),
        "and 2 more equation(s).",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"effort": -1}, "effort=-1 is out of range"),
        ({"effort": float("nan")}, "effort=nan is out of range"),
        ({"effort": 1e9}, "up to 100"),
        ({"effort": "high"}, "effort='high' is no number"),
        ({"effort": True}, "effort=True is no number"),
        ({"same_equation": [0, 0, 1]}, "True or False, and not a list"),
        ({"dt": [1, 2]}, "must be one time above 0"),
    ],
)
def test_nonsense_is_refused(model, arguments, message):
    with pytest.raises(OpmixError, match=message):
        model.rollout(HISTORY, 1, **arguments)


def test_a_model_that_does_not_search_takes_no_effort_but_0(toys):
    model, arguments = randomised(toys), rollout_arguments(toys, "line")
    assert torch.equal(model.forecast(**arguments, effort=0).frames, model.forecast(**arguments).frames)
    with pytest.raises(OpmixError, match="effort=1 is for a model that searches"):
        model.forecast(**arguments, effort=1)


def compiled(function):
    return torch.compile(function, backend="eager")


def mapped(function):
    return lambda values: torch.vmap(function)(values[None])[0]


@pytest.mark.parametrize("traced", [mapped, pytest.param(compiled, marks=pytest.mark.slow)])
def test_a_traced_call_gets_the_network_alone_and_is_told_once(model, traced):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for steps in (1, 2):
            frames = traced(lambda history, steps=steps: model.rollout(history, steps, domain=RING))(HISTORY)
            assert_allclose(frames[:, -1], HISTORY[:, -1])
    assert sum("its network forecasts alone" in str(warning.message) for warning in caught) == 1
    with pytest.raises(OpmixError, match="effort=1 asks for a search"):
        traced(lambda history: model.rollout(history, 1, domain=RING, effort=1))(HISTORY)


@pytest.mark.parametrize("batch_size", [1, 16])
def test_evaluation_has_the_mean_shares(model, toys, batch_size):
    dataset = open_dataset(toys / "line", "id")
    settings = EvaluationSettings(max_steps=2, batch_size=batch_size, effort=3)
    split = EvaluationSet(dataset, view_for(model, dataset, None), settings)
    fields = dataset.description.fields
    rows = score_rollouts(model, split, split.starts, ProcessGroup(), model=model)
    scores = summarise(rows, range(len(dataset)), fields)
    assert {problem.effort for problem in model.problems} == {3}
    assert scores["shares"]["network"] == pytest.approx(0.05 * len(fields))
    assert scores["carried_by_equation"] == len(dataset)
    assert f"dt {dataset.description.dt:g}" in scores["equation"]


def test_predict_prints_the_shares_and_the_equation(model, tmp_path, capsys):
    save(model, tmp_path / "model")
    xr.concat([labelled(["salt"])] * 2, "sample").to_netcdf(tmp_path / "sea.nc")
    paths = [str(tmp_path / name) for name in ("model", "sea.nc", "forecast.nc")]
    command = ["predict", *paths[:2], "--trust", "--steps", "2", "--out", paths[2]]
    assert main([*command, "--same-equation", "--members", "70"]) == 0
    assert (
        "Shares of the 2 forecasts: equation 95%, network 5%.\n"
        "An equation carried the 2 forecasts, with t in hours, x in km:\n    salt x, dt 6\n    group 0\n"
    ) in capsys.readouterr().out
    assert main([*command, "--effort", "0"]) == 0
    assert "Shares" not in capsys.readouterr().out
    assert main([*command, "--effort", "-2"]) == 1
    assert "--effort -2.0 is out of range" in capsys.readouterr().err

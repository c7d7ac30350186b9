"""Every forecast says how far to trust it, and depends on its own history alone."""

import numpy as np
import pytest
import torch
import xarray
from numpy.testing import assert_allclose

import opmix
from framework.evaluation.evaluator import Evaluator
from framework.evaluation.settings import EvaluationSettings
from framework.models.mixture.model import Mixture
from framework.placement.device_mesh import DeviceMesh
from launchers.cli import main
from tests.support.models import randomised, rollout_arguments

X = np.arange(64) / 64
T = np.arange(30)[:, None]
DRIFTING = sum(np.sin(2 * np.pi * k * (X - 0.01 * T) + k) / k for k in (1, 2, 3))
NOISE = np.random.default_rng(0).normal(size=(30, 64)).cumsum(0)


@pytest.fixture(scope="module")
def base():
    return opmix.load("opmix-base").requires_grad_(False)


def histories(*trajectories):
    return np.stack(trajectories)[:, :10, None]


def over_persistence(frames, truth):
    return np.sqrt(np.mean((np.asarray(frames) - truth[10:]) ** 2) / np.mean((truth[9] - truth[10:]) ** 2))


def kinds(forecast, severity="warning"):
    return [notice.kind for notice in forecast.notices if notice.severity == severity]


def test_only_a_forecast_that_fails_is_warned_of(base):
    good = base.forecast(histories(DRIFTING), 20)
    assert (
        over_persistence(good.frames[0, :, 0], DRIFTING) < 0.01 and good.good_for.tolist() == [20] and not kinds(good)
    )
    with pytest.warns(opmix.UnfamiliarInputWarning, match="then no better than persistence") as caught:
        frames = base.rollout(histories(NOISE), 20)
    assert over_persistence(frames[0, :, 0], NOISE) > 1 and caught[0].message.notice.kind == "trust"


def test_the_estimate_is_in_the_fields_units_in_python_and_in_the_file(base, tmp_path, capsys):
    expected = base.forecast(histories(DRIFTING, NOISE), 5, effort=0)
    data = xarray.Dataset(
        {"u": (("sample", "time", "x"), 7 + 100 * histories(DRIFTING, NOISE)[:, :, 0], {"units": "m"})}
    )
    data.to_netcdf(tmp_path / "in.nc")
    options = ["--steps=5", "--effort=0", f"--out={tmp_path / 'out.nc'}"]  # the equation's error would be all rounding
    assert main(["predict", "opmix-base", str(tmp_path / "in.nc"), *options]) == 0
    found = xarray.load_dataset(tmp_path / "out.nc")
    assert found.u_error.dims == ("sample", "time") and found.u_error.units == "m"
    assert_allclose(found.u_error, 100 * expected.error[..., 0], rtol=1e-3)
    assert found.good_for.values.tolist() == expected.good_for.tolist() == [5, int(expected.good_for[1])]
    assert f"1 of 2 forecasts are good for {expected.good_for[1]} frames; then no better" in capsys.readouterr().err


def test_a_sample_is_forecast_as_it_is_alone(base):
    samples = [DRIFTING, X * np.exp(-0.02 * T), np.sin(np.pi * (X + 1 / 128)) * np.cos(0.2 * T)]
    together = base.forecast(histories(*samples), 5)
    for number, sample in enumerate(samples):
        alone = base.forecast(histories(sample), 5)
        assert_allclose(together.frames[number], alone.frames[0], atol=1e-6)
        assert_allclose(together.error[number], alone.error[0], atol=1e-6)


def test_a_large_offset_in_float64_is_taken_out(base, tmp_path):
    frames = base.rollout(histories(1e9 + DRIFTING), 20)
    assert over_persistence(frames[0, :, 0] - 1e9, DRIFTING) < 0.01
    xarray.Dataset({"u": (("time", "x"), 1e9 + DRIFTING[:10])}).to_netcdf(tmp_path / "in.nc")
    assert main(["predict", "opmix-base", str(tmp_path / "in.nc"), "--steps=20", f"--out={tmp_path / 'out.nc'}"]) == 0
    assert_allclose(xarray.load_dataset(tmp_path / "out.nc").u, frames[0, :, 0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("points", [X + 1 / 128, np.linspace(0, 1, 64)], ids=["cells", "nodes"])
def test_walls_of_fixed_value_are_found(base, points):
    string = 3 + sum(np.sin(k * np.pi * points) * np.cos(0.05 * k * T + k) / k for k in (1, 2, 3, 5))
    walls = opmix.Grid([opmix.Axis("x", 64, boundary="zero_value")])
    told = base.rollout(histories(string), 20, domain=walls, effort=0)
    assert_allclose(base.rollout(histories(string), 20, effort=0), told, atol=1e-5)


def test_a_last_point_that_repeats_the_first_is_found(base):
    closed = np.hstack([DRIFTING, DRIFTING[:, :1]])
    assert over_persistence(base.rollout(histories(closed), 20)[0, :, 0], closed) < 0.01


def test_a_zero_shot_rollout_has_a_jacobian_with_no_domain_given(base):
    history = torch.tensor(histories(DRIFTING[:, ::4]), dtype=torch.float32)
    gradient = torch.func.grad(lambda frames: base.rollout(frames, 1, effort=0).square().sum())(history)
    (expected,) = torch.autograd.grad(base.rollout(history.requires_grad_(), 1, effort=0).square().sum(), history)
    assert (gradient - expected).norm() < 0.02 * expected.norm()


def test_an_unfamiliar_input_is_not_given_the_errors_of_val():
    model = opmix.load("opmix-small").requires_grad_(False)
    wave = torch.linspace(0, 3 * torch.pi, 64).cos()
    history = torch.stack([0.6 * torch.outer(wave, wave), 0.3 * torch.outer(wave, wave)]).expand(2, 3, 2, 64, 64)
    params = {"Du": [1.5e-3, 1.0], "Dv": 7e-3, "k": 7e-3}
    found = model.forecast(history, 3, family="diffusion_reaction", params=params)
    moved = (found.frames[1] - history[1, -1]).square().mean((2, 3)).sqrt()
    assert found.good_for.tolist() == [3, 0] and kinds(found) == ["unfamiliar"]
    assert (found.error[1] >= 0.999 * moved).all()


def test_a_parameter_just_outside_training_is_warned_of_and_keeps_its_estimate(toys):
    model = randomised(toys, families=["torus"])
    for rate, is_discounted in ((0.56, False), (0.7, True)):  # training had 0.1 to 0.5
        found = model.forecast(**rollout_arguments(toys, "torus") | {"params": {"rate": rate}})
        assert kinds(found) == ["unfamiliar"] and ("trust" in kinds(found, "note")) == is_discounted


def test_a_bound_that_acts_is_told_and_counted(toys, monkeypatch):
    plain = Mixture.next_frame

    def bounding(model, problem, frames, step, context):
        if problem.on_bound:
            problem.on_bound(step, (problem.params[:, 0] == problem.params[:, 0].max()) & (step >= 1))
        return plain(model, problem, frames, step, context)

    monkeypatch.setattr(Mixture, "next_frame", bounding)
    forecast = randomised(toys, families=["torus"]).forecast(**rollout_arguments(toys, "torus"))
    (text,) = (notice.text for notice in forecast.notices if notice.kind == "bound")
    assert "held back 1 of 5 forecasts, from frame 2 on" in text
    evaluator = Evaluator(toys / "pretrained", EvaluationSettings(), DeviceMesh())
    result = evaluator.evaluate(opmix.open_dataset(toys / "torus", "id"))
    assert result.scores["bounded"] == 1 and "bound" in kinds(result)

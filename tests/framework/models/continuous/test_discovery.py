"""Known equations are found again, and their model forecasts as they do."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import opmix
from framework.inference.forecaster import as_forecaster
from framework.layers.initialisation import initialise
from framework.models.continuous.equation import Term
from framework.models.continuous.model import ContinuousMixture
from framework.models.problem import Problem
from framework.models.settings import FamilySpec
from framework.models.terms import Form
from tests.support.equations import TIMES, burgers, growing, pair, write_equation
from tests.support.models import model_settings

pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")
BURGERS = {"u": {"nu Δu": 1, "u ∂x u": -1}}


def found(folder, name, **data):
    dataset = opmix.open_dataset(write_equation(folder / name, name, **data), "train")
    settings = model_settings(forecaster={"_target_": "continuous"}, window=3)
    model = as_forecaster(ContinuousMixture(settings, [FamilySpec.of(dataset.manifest)]))
    initialise(model, 0)
    model.adopt(model.discover({name: dataset}, {}))
    return model.eval()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return found(tmp_path_factory.mktemp("continuous"), "burgers")


@pytest.fixture(scope="module")
def growth(tmp_path_factory):
    return found(tmp_path_factory.mktemp("continuous"), "growing")


def reporting_rollout(model, history, params, steps):
    """A forecast, and for each sample whether a bound was reported."""
    nothing = history[:, :, :0]
    view = model.view()
    problem = Problem.of_tensors(view, (history, params, nothing[:, 0], nothing), view.domain, has_gaps=False)
    reports = []
    frames = model(replace(problem, on_bound=lambda _, acted: reports.append(acted)), steps).frames
    return problem.predicted(frames.detach()), torch.stack(reports).any(0).tolist()


def in_one_form(terms):
    """∂x(u²) is 2 u ∂x u."""
    return {
        field: {"u ∂x u" if t == "∂x(u²)" else t: v * (1 + (t == "∂x(u²)")) for t, v in own.items()}
        for field, own in terms.items()
    }


def truth(times, nu=0.4, size=64):
    return torch.tensor(burgers(np.random.default_rng(5), nu, np.array(times), size)[None], dtype=torch.float32)


@pytest.mark.parametrize(
    ("name", "data", "terms"),
    [
        ("burgers", {}, BURGERS),
        ("burgers", {"is_uneven": True}, BURGERS),
        ("drift", {}, {"u": {"nu Δu": 1, "∂y u": -0.5, "∂z u": -0.25}}),
        ("globe", {}, {"u": {"nu Δu": 1}}),
        ("pendulum", {}, {"theta": {"omega": 1}, "omega": {"sin(theta)": -9, "nu omega": -1}}),
    ],
)
def test_the_true_terms_are_found_and_no_others(tmp_path, name, data, terms):
    model = found(tmp_path, name, **data)
    assert in_one_form(model.terms()) == {field: pytest.approx(own, rel=2e-3) for field, own in terms.items()}
    assert not model.needs_training


def test_each_fields_diffusion_is_taken_exactly_however_stiff(tmp_path):
    stiff = torch.tensor(pair(np.random.default_rng(5), 30, TIMES)[None], dtype=torch.float32)
    forecast = found(tmp_path, "pair").rollout(stiff[:, :1], 8, params={"nu": 30})
    torch.testing.assert_close(forecast, stiff[:, 1:], rtol=0, atol=1e-3 * stiff.abs().max().item())


def test_one_per_cent_of_noise_is_borne(tmp_path):
    model = found(tmp_path, "burgers", noise=0.01, count=48)
    exact = truth(TIMES)
    assert (model.rollout(exact[:, :1], 8, params=[0.4]) - exact[:, 1:]).norm() < 0.01 * exact[:, 1:].norm()
    assert in_one_form(model.terms())["u"]["u ∂x u"] == pytest.approx(-1, rel=0.05)


@pytest.mark.parametrize(
    ("times", "nu", "size"), [(TIMES, 0.4, 64), ([0, 0.013, 0.5, 0.55], 0.4, 64), (TIMES, 0.9, 96)]
)
def test_it_forecasts_from_one_frame_at_any_step_parameter_and_resolution(model, times, nu, size):
    exact = truth(times, nu, size)
    forecast = model.rollout(exact[:, :1], len(times) - 1, params=[nu], dt=np.diff(times))
    assert (forecast - exact[:, 1:]).norm() < 1e-3 * exact[:, 1:].norm()


def test_the_gradient_in_a_parameter_is_that_of_differences(model):
    start = truth([0])
    nu = torch.tensor([[0.4]], requires_grad=True)

    def energy(nu):
        return model.rollout(start, 3, params=nu).square().sum()

    with torch.no_grad():
        expected = (energy(nu + 0.01) - energy(nu - 0.01)) / 0.02
    assert float(torch.autograd.grad(energy(nu), nu)[0]) == pytest.approx(float(expected), rel=5e-3)


@torch.no_grad()
def test_a_blow_up_is_held_and_reported_and_changes_no_other_sample(model):
    rough = 50 * torch.randn(1, 1, 64, generator=torch.Generator().manual_seed(0))
    starts = torch.stack([truth([0])[0], rough]).expand(-1, 3, -1, -1)
    params = torch.tensor([[0.4], [-1.0]])
    forecast, reported = reporting_rollout(model, starts, params, 30)
    assert forecast[1].abs().max() < 5 * rough.abs().max() and reported == [False, True]
    torch.testing.assert_close(forecast[:1], reporting_rollout(model, starts[:1], params[:1], 30)[0])


def test_an_equation_that_fits_grows_far_past_the_range_of_training(growth):
    exact = torch.tensor(growing(np.random.default_rng(5), 0.3, 0.1 * np.arange(90))[None]).float()
    forecast, reported = reporting_rollout(growth, exact[:, :3], torch.tensor([[0.3]]), 87)
    assert exact.abs().max() > 1e5 and reported == [False]
    assert (forecast[0, -1] - exact[0, -1]).norm() < 0.01 * exact[0, -1].norm()


def test_an_exact_equation_amplifies_a_wave_that_training_lacked(growth):
    x = torch.arange(32).view(1, 1, 1, 32) * np.pi / 16
    expected = torch.sin(9 * (x - 1)) * np.exp(2 - 0.3 * 9**2 / 100)  # at the time one
    forecast = growth.rollout(torch.sin(9 * x), 10, params=[0.3])
    torch.testing.assert_close(forecast[:, -1:], expected, rtol=0, atol=0.02)


def test_an_equation_that_fits_poorly_is_held_and_reported(growth):
    model = copy.deepcopy(growth)
    model.adopt({"growing": model.findings["growing"] | {"misfit": [0.5]}})
    exact = torch.tensor(growing(np.random.default_rng(5), 0.3, 0.1 * np.arange(50))[None]).float()
    forecast, reported = reporting_rollout(model, exact[:, :3], torch.tensor([[0.3]]), 47)
    assert forecast.abs().max() < 0.1 * exact.abs().max() and reported == [True]


@pytest.mark.parametrize(("scale", "size"), [(2, 128), (1.5, 64), (0.5, 64), (0.5, 48)])
def test_it_integrates_on_a_domain_of_another_length(model, scale, size):
    # Burgers' equation keeps its form if lengths are multiplied by a scale, times by its square, and u by its inverse.
    exact = truth(TIMES / scale**2, size=size) / scale
    domain = opmix.Grid([opmix.Axis("x", size, 2 * np.pi * scale, origin=-3.0)])
    forecast = model.rollout(exact[:, :1], 8, params=[0.4], domain=domain)
    assert (forecast - exact[:, 1:]).norm() < 2e-3 * (exact[:, :1] - exact[:, 1:]).norm()


@pytest.mark.parametrize("part", ["neural experts", "source terms"])
def test_another_length_is_refused_if_a_part_was_learned_for_one(model, part):
    model = copy.deepcopy(model)
    found = model.findings["burgers"]
    source = Term(0, Form("source", power=2), value=0.1)
    changes = {"misfit": [0.2]} if part == "neural experts" else {"terms": [*found["terms"], source]}
    model.adopt({"burgers": found | changes})
    with pytest.raises(opmix.OpmixError, match=f"{part} hold only for a domain of that size"):
        model.rollout(truth([0]), 1, params=[0.4], domain=opmix.Grid([opmix.Axis("x", 64, 4 * np.pi)]))


@pytest.mark.parametrize("dt", [0, -1, float("nan"), [0.1] * 5, 1e9])
def test_a_bad_time_step_is_refused(model, dt):
    with pytest.raises(opmix.OpmixError, match="dt= must be"):
        model.rollout(truth([0]), 2, dt=dt, params="typical")


@pytest.mark.parametrize(
    ("misfit", "errors", "are_kept"),
    [(0.5, [0.5, 1.0], True), (0.5, [0.99, 1.0], False), (0.5, [np.nan, 1.0], False), (0.9, [0.99, 1.0], True)],
)
def test_experts_are_left_out_only_if_they_gain_nothing_on_a_clear_equation(model, misfit, errors, are_kept):
    model = copy.deepcopy(model)
    ((family, found),) = model.findings.items()
    model.adopt({family: found | {"misfit": [misfit]}})
    model.review(family, iter(errors).__next__)
    model.adopt(json.loads(json.dumps(model.findings)))  # as when it is saved and loaded
    assert model.needs_training == are_kept

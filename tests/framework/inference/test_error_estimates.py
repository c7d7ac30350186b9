"""The estimate of a forecast's error, against the true errors of models whose faults are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import opmix
from data_tools.format.statistics import Moments
from data_tools.trajectory import Description
from framework.inference.ensembles import ensemble_of
from framework.inference.error_estimates import estimator_for, good_for
from framework.models.calibration import Calibration, ValErrors
from framework.models.model import Model
from framework.models.problem import Problem
from framework.models.settings import FamilySpec
from tests.support.models import model_settings

LINE = opmix.Grid((opmix.Axis("x", 32),))


class Rule(Model):
    """Takes any family, and steps by a function of the problem, the frames and the step."""

    takes_any_family = True

    def __init__(self, rule):
        super().__init__(model_settings(window=10), [spec_of(LINE, 1, 10)])
        self.rule = rule

    def next_frame(self, problem, frames, step, context):
        return self.rule(problem, frames, step)


def spec_of(domain, fields, given, **described):
    description = Description("toy", domain, tuple("abc"[:fields]), 1.0, given, **described)
    counts = {"fields": fields, "increments": fields, "forcing": len(description.forcing)}
    moments = {name: Moments(*((value,) * n for value in (1, 0, 1, -9, 9))) for name, n in counts.items() if n}
    return FamilySpec(description, moments)


def problem_of(model, truth, given=10, forcing=None, **described):
    batch, times, fields, *space = truth.shape
    domain = LINE if space else opmix.Grid(())
    view = model.view_of(spec_of(domain, fields, given, forcing=() if forcing is None else ("f",), **described))
    forcing = torch.zeros(batch, times, 0, *space) if forcing is None else forcing
    tensors = (truth, torch.zeros(batch, 0), torch.zeros(batch, 0, *space), forcing)
    return Problem.of_tensors(view, tensors, domain, has_gaps=bool(truth.isnan().any()))


@torch.no_grad()
def estimated(model, problem, calibration=None):
    """The true and the estimated errors (batch, step, field), and the estimate over persistence's (batch, step)."""
    estimator = estimator_for(model, problem, calibration)
    frames = model(problem, len(problem.targets())).frames
    errors, ratios = zip(*(estimator(step, frame) for step, frame in enumerate(frames)), strict=True)
    squares = (frames - problem.targets()).square().reshape(len(frames), -1, *frames.shape[-2:])
    return squares.nanmean(1).sqrt().transpose(0, 1), torch.stack(errors, 1), torch.stack(ratios, 1)


def wave(speed=0.1, frames=30):
    phases = torch.arange(32) * torch.pi / 16 - speed * torch.arange(frames)[:, None]
    return (phases.sin() + 0.5 * (2 * phases).cos())[None, :, None]


def linear(problem, frames, step):
    return 2 * frames[-1] - frames[-2]


def persisting(problem, frames, step):
    return frames[-1]


@pytest.fixture(scope="module")
def base():
    return opmix.load("opmix-base")


def test_only_the_leading_frames_that_beat_persistence_are_good():
    ratios = torch.tensor([[0.1, 0.2, 0.3], [0.1, 1, 0.1], [torch.nan] * 3, [0.1, 0.1, torch.inf], [2, 0.1, 0.1]])
    assert good_for(ratios).tolist() == [3, 1, 0, 2, 0]


@pytest.mark.parametrize("given", [3, 4, 10])
@pytest.mark.parametrize("unit", [1, 1e-25, 1e25])
def test_the_estimate_follows_the_error_of_a_wrong_speed_and_ends_the_trust_in_time(given, unit):
    model, truth = Rule(lambda problem, frames, step: frames[-1].roll(1, 0)), wave(0.15, 50)
    true, _, _ = estimated(model, problem_of(model, truth, given))
    _, error, ratios = estimated(model, problem_of(model, unit * truth, given))
    assert error[0, 0] / unit == pytest.approx(true[0, 0], rel=1e-3)
    assert ((error / unit / true).log().abs() < np.log(3)).all()
    persistence = (truth[0, given:] - truth[0, given - 1]).square().mean(-1).sqrt()
    first_lost = int((true[0] > persistence).nonzero()[0, 0])
    assert first_lost / 2 <= good_for(ratios) <= first_lost + 2


def test_persistence_itself_is_good_for_no_frame():
    model = Rule(persisting)
    _, error, ratios = estimated(model, problem_of(model, wave()))
    assert (error > 0.05).all() and good_for(ratios) == 0


def test_a_cycle_that_returns_to_its_start_stays_good():
    model = Rule(lambda problem, frames, step: frames[-1].roll(2, 0) * 0.9999)
    assert good_for(estimated(model, problem_of(model, wave(torch.pi / 8, 60)))[2]) == 50


def test_a_frame_that_diverged_has_an_infinite_error():
    model = Rule(lambda problem, frames, step: linear(problem, frames, step) * (torch.nan if step == 4 else 1))
    _, error, ratios = estimated(model, problem_of(model, wave(0.01)))
    assert error[0, :4].isfinite().all() and error[0, 4:].isposinf().all() and ratios[0, 4:].isposinf().all()
    assert good_for(ratios) == 4


@pytest.mark.parametrize("flaw", ["last missing", "last repeated", "two with values", "constant"])
def test_a_history_that_tests_nothing_has_no_estimate_and_leaves_the_others_theirs(flaw):
    model, truth = Rule(linear), wave().repeat(2, 1, 1, 1)
    frames, values = {
        "last missing": (9, torch.nan),
        "last repeated": (9, truth[0, 8]),
        "two with values": (slice(8), torch.nan),
        "constant": (slice(10), 1.0),
    }[flaw]
    truth[0, frames] = values
    _, error, ratios = estimated(model, problem_of(model, truth))
    assert error[0].isnan().all() and ratios[0].isnan().all()
    torch.testing.assert_close(error[1:], estimated(model, problem_of(model, truth[1:]))[1])


def test_two_frames_give_no_estimate():
    model = Rule(linear)
    assert estimated(model, problem_of(model, wave(), given=2))[1].isnan().all()


def test_a_constant_field_has_no_error_and_does_not_change_the_trust():
    model, truth = Rule(linear), wave()
    _, error, ratios = estimated(model, problem_of(model, torch.cat([truth, 0 * truth + 7, 0 * truth], dim=2)))
    assert (error[..., 1:] == 0).all()
    torch.testing.assert_close(ratios, estimated(model, problem_of(model, truth))[2])


def test_the_held_back_frames_do_not_reach_the_second_start_through_gaps():
    starts = []
    model = Rule(lambda problem, frames, step: starts.append(torch.stack(frames)) or frames[-1])
    for shift in (0, 5):
        truth = wave()
        truth[:, 6:8, :, :12] = torch.nan
        truth[:, 8:] += shift
        estimator_for(model, problem_of(model, truth), None)(0, torch.zeros(32, 1, 1))
    assert len(starts[0]) == 8 and torch.equal(torch.stack(starts[:2]), torch.stack(starts[2:]))


def test_forcing_intervals_and_dates_line_up_in_the_second_start():
    intervals = torch.rand(29) + 0.5
    days = torch.cat([torch.zeros(1), intervals.cumsum(0)]) / 24
    forcing = torch.randn(1, 30, 1, 32)
    truth = forcing.cumsum(1) + days.view(-1, 1, 1)

    def exact(problem, frames, step):
        window = problem.view.window
        day = problem.phases[0, 1] + problem.intervals[window - 1 : window + step].sum() / 24
        return frames[-1] - days[window + step - 1] + problem.forcing[window + step] + day

    model = Rule(exact)
    problem = problem_of(model, truth, forcing=forcing, time_units="hours since 2020-01-01")
    problem = replace(problem, intervals=intervals[:, None], phases=torch.tensor([[0.5, days[9]]]))
    true, error, _ = estimated(model, problem)
    assert true.max() < 1e-4 and error.max() < 1e-4


def test_opmix_base_trusts_a_drifting_wave_and_not_noise(base):
    truth = torch.cat([wave(frames=20), torch.randn(1, 20, 1, 32)])
    true, error, ratios = estimated(base, problem_of(base, truth))
    assert good_for(ratios).tolist() == [10, 0]
    assert error[0].max() < 0.01 and 0.5 < error[1].mean() / true[1].mean() < 2


def with_val(paces=(0.01, 0.1, 0.2)):
    leads = np.arange(1.0, 5)[:, None]
    errors = ValErrors((0.001 * leads**2).tolist(), (0.1 * leads).tolist(), list(paces))
    return replace(Calibration.guessed(1), val_errors=errors)


def ramps(*paces, frames=210):
    return (torch.tensor(paces)[:, None] * torch.arange(frames))[..., None]


def test_val_errors_are_scaled_by_the_pace_and_go_on_until_they_saturate():
    model = Rule(linear)
    _, error, ratios = estimated(model, problem_of(model, ramps(0.1, 0.05)), with_val())
    assert error[:, :12, 0] == pytest.approx(np.outer([0.001, 0.0005], np.arange(1, 13) ** 2), rel=1e-3)
    assert error[0, -1] == pytest.approx(2**0.5, rel=1e-3)
    assert good_for(ratios).tolist() == [33, 33]  # where 0.001 lead² passes 0.8 of √2


def test_a_pace_far_from_any_on_val_is_not_trusted():
    model = Rule(linear)
    ratios = estimated(model, problem_of(model, ramps(0.1, 3, 1e-5, 0, frames=14)), with_val())[2]
    assert good_for(ratios).tolist() == [4, 0, 0, 0]


def test_half_steps_have_the_val_errors_of_the_same_times():
    model = Rule(linear)
    problem = replace(problem_of(model, ramps(0.05, frames=18)), intervals=torch.full((17, 1), 0.5))
    assert estimated(model, problem, with_val())[1][0, 1::2, 0] == pytest.approx([0.001, 0.004, 0.009, 0.016], rel=1e-3)


@torch.no_grad()
def departures(model, problem, members, keys):
    """The members' differences from the control, (step, *space, member, sample, field)."""
    posed = ensemble_of(problem, members, keys, None, estimator_for(model, problem, None))
    copies = model(posed, len(problem.targets())).frames.unflatten(-2, (-1, len(keys)))
    return copies[..., 1:, :, :] - copies[..., :1, :, :]


@pytest.mark.parametrize("points", [slice(None), 0], ids=["line", "series"])
def test_an_ensembles_spread_is_the_estimated_error(points):
    model = Rule(lambda problem, frames, step: 0.9 * frames[-1])
    problem = problem_of(model, wave(frames=16)[..., points])
    spread = departures(model, problem, range(400), [(0,)]).flatten(1).square().mean(1).sqrt()
    assert spread == pytest.approx(estimated(model, problem)[1].flatten(), rel=0.25)


def test_members_depend_on_neither_their_group_nor_other_samples_and_spread_without_an_estimate():
    model, truth = Rule(linear), torch.cat([wave(frames=14), wave(0.2, 14)])
    truth[0, 9] = torch.nan
    together = departures(model, problem_of(model, truth), range(4), [(0,), (1,)])
    for sample in range(2):
        alone = departures(model, problem_of(model, truth[sample, None]), range(2, 4), [(sample,)])
        torch.testing.assert_close(alone[..., 0, :], together[..., 2:, sample, :], atol=1e-4, rtol=1e-3)
        assert alone.std() > 1e-3

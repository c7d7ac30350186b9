"""Missing values, steady problems, meshes, time series, other resolutions, and inputs unlike the training data."""

import warnings

import numpy as np
import pytest
import torch

import opmix
from data_tools.loading.batches import Batch
from framework.bases.selection import basis_for
from framework.evaluation.scoring.metrics import rollout_metrics
from framework.models.problem import Problem
from framework.training.losses import sample_losses
from opmix import Axis, Grid, OpmixError, open_dataset
from tests.support.awkward import BOX, KINDS, LAND
from tests.support.models import problem_of, randomised, rollout_arguments, untrained


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_learned(toys, kind):
    model = untrained(toys, families=[kind], experts=1)
    view = model.view(kind)
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    errors = {}
    for split in ["id", *["train"] * 40, "id"]:
        dataset = open_dataset(toys / kind, split)
        problem = Problem.of_batch(view, Batch.of(list(dataset), dataset.description))
        truth = problem.frames[view.window :][:2]
        loss = sample_losses(model(problem, len(truth)).frames, truth, problem.domain, None, True)[..., 0].mean()
        errors.setdefault(split, []).append(loss.item())
        if split == "train":
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    assert errors["id"][1] < 0.5 * errors["id"][0]


def test_missing_points_stay_missing_and_a_missing_frame_is_bridged(toys):
    model = randomised(toys, families=["masked"])
    history = 100 + torch.randn(1, 1, 1, 6, 5).repeat(1, 2, 1, 1, 1)
    history[..., torch.from_numpy(LAND)] = torch.nan
    whole = model.rollout(history.requires_grad_(), 3)
    assert (whole.isnan() == torch.from_numpy(LAND)).all()
    whole.nansum().backward()
    assert history.grad.isfinite().all() and all(p.grad.isfinite().all() for p in model.parameters())
    for frame in (0, 1):
        torch.testing.assert_close(
            model.rollout(history.index_fill(1, torch.tensor(frame), torch.nan), 3), whole, equal_nan=True
        )


@pytest.mark.filterwarnings("ignore:The mean of")
def test_a_gap_takes_the_last_value_before_it_or_else_the_first_after_it(toys):
    model = untrained(toys, families=["line"], window=3)
    view = model.view()
    history = torch.tensor([[1.0, torch.nan, 3.0], [torch.nan, 2.0, 3.0], [1.0, 2.0, torch.nan]])  # (sample, time)
    shape = (3, 3, len(view.description.fields), *view.domain.shape)
    problem = problem_of(model, history.view(3, 3, 1, 1).expand(shape))
    filled = torch.tensor([[1.0, 1.0, 3.0], [2.0, 2.0, 3.0], [1.0, 2.0, 2.0]])
    torch.testing.assert_close(problem.physical(problem.frames), filled.view(3, 3, 1, 1).expand(shape))


def test_losses_and_metrics_count_only_what_is_known():
    truth = 5 + torch.randn(2, 3, 1, 6, 5, dtype=torch.float64)
    prediction = truth + torch.randn_like(truth)
    truth[..., torch.from_numpy(LAND)] = truth[0, 1] = torch.nan
    prediction[truth.isnan()] = 1e9
    u, squared = truth.numpy(), (prediction - truth).square().numpy()
    found = rollout_metrics(prediction, truth, BOX, torch.ones(1))
    mse = np.nanmean(squared, (1, 2, 3, 4))
    np.testing.assert_allclose(found["mse"], mse)
    np.testing.assert_allclose(found["vrmse"], np.sqrt(mse) / np.nanstd(u, (1, 2, 3, 4)))
    np.testing.assert_allclose(found["nmse"], mse / np.nanmean(u**2, (1, 2, 3, 4)))
    assert found["vrmse_by_step"].isnan().nonzero().tolist() == [[0, 1]] and not found["diverged"].any()
    inner = [values.movedim((0, 2), (-2, -1)) for values in (prediction, truth)]
    by_frame = np.nansum(squared, (2, 3, 4)) / (~LAND).sum()
    np.testing.assert_allclose(sample_losses(*inner, BOX, torch.ones(1), False)[..., 0], by_frame)
    relative = np.sqrt(np.nansum(squared, (2, 3, 4)) / (np.nansum(u**2, (2, 3, 4)) + 0.3))
    np.testing.assert_allclose(sample_losses(*inner, BOX, None, True)[..., 0], relative, atol=2e-5)


def test_statistics_leave_missing_values_out(toys):
    dataset = open_dataset(toys / "masked", "train")
    values = np.stack([t.fields for t in dataset]).astype(float)
    statistics = dataset.manifest.statistics
    for group, known in (("fields", values), ("increments", np.diff(values, axis=1))):
        found = statistics[group]
        expected = [function(known) for function in (np.nanmean, np.nanstd, np.nanmin, np.nanmax)]
        np.testing.assert_allclose([found.mean[0], found.std[0], found.min[0], found.max[0]], expected, rtol=1e-9)


def test_a_steady_family_takes_its_inputs_and_no_history(toys):
    model = randomised(toys, families=["steady"])
    static = torch.randn(3, 1, 12, 10)
    assert model.rollout(None, 1, static=static).shape == (3, 1, 1, 12, 10)
    for arguments, message in (({"steps": 2, "static": static}, "Use 1"), ({"steps": 1}, "needs static")):
        with pytest.raises(OpmixError, match=message):
            model.rollout(None, **arguments)


def test_a_finer_grid_leaves_out_the_modes_that_training_never_saw(toys):
    model = randomised(toys, families=["line"], modes=12)
    model.rollout(3 + torch.randn(1, 2, 2, 32), 1, params="typical").sum().backward()
    assert (
        model.experts["0"].backbone.layers[0].dense["fourier"].weight.grad.flatten(1).any(1).tolist()
        == [True] * 3 + [False] * 4
    )


def test_the_functions_stay_in_place_on_a_grid_of_which_training_saw_every_second_point():
    coarse, fine = (Grid([Axis("x", size, boundary="open", origin=-0.5 / size)]) for size in (16, 32))
    coefficients = torch.randn(4, 1, 1, 1)
    trained, used = (basis_for(grid, 4, coefficients, coarse) for grid in (coarse, fine))
    torch.testing.assert_close(used.synthesise(coefficients)[::2], trained.synthesise(coefficients))
    torch.testing.assert_close(used.coordinates[::2], trained.coordinates)
    torch.testing.assert_close(used.analyse(used.synthesise(coefficients)), coefficients, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("params", lambda p: p + 0.3, "The parameter rate is 0.8, but box was trained on 0.1 to 0.5"),
        ("params", lambda p: p / 2, "The parameter rate is 0.05"),
        ("history", lambda u: u + 273, "A value of a is 27"),
        ("history", lambda u: u + 1, "The mean of a is"),
        ("history", lambda u: 3 + (u - 3) / 100, "The standard deviation of a is"),
        ("static", lambda s: 10 * s, "A value of s is"),
        ("forcing", lambda f: f - 9, "A value of f is"),
    ],
)
def test_only_an_input_unlike_the_training_data_warns(toys, name, change, message):
    model = untrained(toys)
    arguments = rollout_arguments(toys, "box")
    with warnings.catch_warnings(action="error"):
        model.rollout(**arguments)
    with pytest.warns(opmix.UnfamiliarInputWarning) as caught:
        model.rollout(**arguments | {name: change(arguments[name])})
    assert message in str(caught[0].message) and caught[0].filename == __file__


def test_gradients_in_the_state_and_the_parameters_equal_finite_differences(toys):
    model = randomised(toys).double()
    arguments = rollout_arguments(toys, "line")
    inputs = [arguments[name][:1].double().requires_grad_() for name in ("history", "params")]
    assert torch.autograd.gradcheck(
        lambda u, p: model.rollout(u, 2, family="line", params={"rate": p[:, 0]}), inputs, fast_mode=True
    )

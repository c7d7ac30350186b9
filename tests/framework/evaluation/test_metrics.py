import json

import numpy as np
import pytest
import torch

from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.rollouts import score_rollouts
from framework.evaluation.scoring.metrics import rollout_metrics
from framework.evaluation.scoring.summary import summarise
from framework.evaluation.settings import EvaluationSettings
from framework.placement.process_group import ProcessGroup
from opmix import Axis, Grid, Sphere, open_dataset
from tests.support.models import randomised

PLANE = Grid((Axis("x", 32), Axis("y", 30)))


def test_metrics_equal_their_definitions():
    scales = torch.tensor([1e-6, 30.0]).view(2, 1, 1)
    truth = (torch.randn(3, 30, 2, 32, 30) + 5) * scales
    prediction = truth + 0.1 * torch.randn_like(truth) * scales
    found = rollout_metrics(prediction, truth, PLANE, scales.flatten())
    u, error = truth.double().numpy(), (prediction.double() - truth.double()).numpy()
    spectrum = np.abs(np.fft.fft2(error)) ** 2
    bins = np.zeros((3, 30, 2, 15))
    for i in range(16):
        for j in range(15):
            if (radius := int(np.hypot(i, j))) < 15:
                bins[..., radius] += spectrum[..., i, j]
    bins = np.sqrt(bins) / (32 * 30)
    expected = {
        "vrmse": (np.sqrt((error**2).mean((1, 3, 4))) / u.std((1, 3, 4))).mean(1),
        "nmse": (error**2).sum((1, 2, 3, 4)) / (u**2).sum((1, 2, 3, 4)),
        "mse": (error**2).mean((1, 2, 3, 4)),
        "nrmse_11_25": np.sqrt((error[:, 11:26] ** 2).sum((1, 2, 3, 4)) / (u[:, 11:26] ** 2).sum((1, 2, 3, 4))),
        "frmse": bins.mean((1, 2, 3)),
        "frmse_low": bins[..., :5].mean((1, 2, 3)),
        "frmse_mid": bins[..., 5:13].mean((1, 2, 3)),
        "frmse_high": bins[..., 13:].mean((1, 2, 3)),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_an_exact_model_scores_zero_at_a_large_offset(spread):
    truth = 1e6 + spread * torch.randn(2, 3, 1, 32, 30)
    assert not any(values.any() for values in rollout_metrics(truth, truth, PLANE, torch.ones(1)).values())


def test_means_on_the_sphere_are_weighted_by_area():
    sphere = Sphere(9, 12, "equiangular")
    z = torch.from_numpy(np.cos(sphere.colatitudes()))[:, None].expand(1, 2, 1, 9, 12)
    found = rollout_metrics(z + z**2, z, sphere, torch.ones(1))
    assert (float(found["mse"]), float(found["vrmse"])) == pytest.approx((1 / 5, (3 / 5) ** 0.5))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e4])
def test_a_diverged_rollout_is_counted_and_stays_in_the_mean(value):
    truth = torch.randn(3, 4, 1, 32, 30)
    prediction = truth + 0.1
    prediction[1, 3, 0, 0, 0] = value
    rows = {name: values.numpy() for name, values in rollout_metrics(prediction, truth, PLANE, torch.ones(1)).items()}
    summary = json.loads(json.dumps(summarise(rows, [0, 1, 1], ["u"]), allow_nan=False))
    assert (summary["diverged"], summary["diverged_trajectories"], summary["trajectories"]) == (1, [1], 3)
    assert summary["vrmse"] > 10 if value == 1e4 else summary["vrmse"] is None
    assert summary["median_vrmse"] == pytest.approx(0.1, rel=0.1) == summary["environments"]["0"]["vrmse"]


@pytest.mark.parametrize("batch_size", [1, 2, 16])
def test_each_trajectory_counts_once_and_given_frames_do_not(toys, batch_size):
    model = randomised(toys)
    dataset = open_dataset(toys / "torus", "id")
    split = EvaluationSet(dataset, model.view("torus"), EvaluationSettings(batch_size=batch_size))
    rows = score_rollouts(model, split, split.starts, ProcessGroup())
    assert rows["vrmse_by_step"].shape == (5, 4)
    for row, trajectory in enumerate(dataset):
        given, truth = trajectory.fields[:3], trajectory.fields[3:]
        prediction = model.rollout(given[None], 4, family="torus", params=trajectory.params)[0].detach().numpy()
        assert rows["mse"][row] == pytest.approx(((prediction - truth) ** 2).mean(), rel=1e-4)
        assert rows["persistence_mse"][row] == pytest.approx(((given[-1] - truth) ** 2).mean(), rel=1e-4)


def test_a_series_that_rests_is_measured_against_a_tenth_of_its_training_spread():
    truth = torch.full((1, 9, 1), 5.0)
    assert rollout_metrics(truth + 0.5, truth, Grid(()), torch.tensor([2.0]))["vrmse"].item() == pytest.approx(2.5)


def test_a_truth_with_no_spread_is_measured_by_that_of_the_training_data():
    dry = torch.zeros(1, 2, 1, *PLANE.shape)
    assert rollout_metrics(dry + 0.5, dry, PLANE, torch.tensor([2.0]))["vrmse"].item() == pytest.approx(0.25)

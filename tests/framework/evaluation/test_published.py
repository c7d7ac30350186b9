"""The scores of The Well, against its own code; and those of PDEBench, against their formulas."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from the_well.benchmark.metrics import VRMSE

from framework.evaluation.evaluator import Evaluator
from framework.evaluation.scoring.published import PublishedScores, pdebench_frmse
from framework.evaluation.settings import EvaluationSettings
from framework.inference.loading import load
from framework.placement.device_mesh import DeviceMesh
from opmix import Axis, Grid, Sphere, open_dataset
from tests.support.models import rollout_arguments


def grid(*shape):
    return Grid(tuple(Axis(name, size, 3.0) for name, size in zip("xyz", shape, strict=False)))


def frames(shape):
    """A forecast of a decaying truth, with fields of very different sizes: (rollout, time, field, *space)."""
    sizes = torch.exp(-torch.arange(4.0))[:, None] * torch.tensor([1e-4, 30.0])
    truth = (sizes.view(4, 2, *[1] * len(shape)) * (1 + torch.randn(3, 4, 2, *shape))).double()
    return truth * (1 + torch.rand(3, 4, 2, *[1] * len(shape)) * torch.randn_like(truth)), truth


def scored(prediction, truth, domain):
    """In two batches, and in two chunks of frames."""
    parts = []
    for batch in (slice(1), slice(1, None)):
        scores = PublishedScores(domain)
        for chunk in (slice(3), slice(3, None)):
            scores.add(prediction[batch, chunk], truth[batch, chunk])
        parts.append(scores.rows())
    rows = {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}
    known = {"mse_by_lead": truth.flatten(3).nanmean(3).numpy()}
    return {name: np.nanmean(values, 0) for name, values in rows.items()} | pdebench_frmse(rows | known)


def well_vrmse(prediction, truth):
    space = SimpleNamespace(n_spatial_dims=truth.ndim - 3)
    return VRMSE.eval(prediction.movedim(2, -1), truth.movedim(2, -1), space).numpy()


def nrmse(prediction, truth):
    return float(((prediction - truth).flatten(3).norm(dim=3) / truth.flatten(3).norm(dim=3)).mean())


def frmse(prediction, truth):
    shape = truth.shape[3:]
    power = np.abs(np.fft.fftn((prediction - truth).numpy(), axes=range(3, truth.ndim)) / np.prod(shape)) ** 2
    count = shape[0] // 2 + 1 if len(shape) == 1 else min(shape) // 2
    radius = np.sqrt(np.square(np.indices(shape)).sum(0)).astype(int)
    sizes = np.array([np.sqrt(power[..., radius == ring].sum(-1).mean(0)).mean() for ring in range(count)])
    return [sizes[low:high].mean() if low < count else np.nan for low, high in itertools.pairwise((0, 4, 12, count))]


@pytest.mark.parametrize("shape", [(32,), (27,), (28, 35), (9, 12), (27, 26, 29)])
def test_each_score_is_its_benchmarks(shape):
    prediction, truth = frames(shape)
    found = scored(prediction, truth, grid(*shape))
    np.testing.assert_allclose(found["the_well_vrmse"], well_vrmse(prediction, truth).mean(), rtol=1e-12)
    np.testing.assert_allclose(found["the_well_vrmse_by_step"], well_vrmse(prediction, truth).mean((0, 2)), rtol=1e-12)
    np.testing.assert_allclose(found["pdebench_nrmse"], nrmse(prediction, truth), rtol=1e-12)
    np.testing.assert_allclose(found["pdebench_frmse"], frmse(prediction, truth), rtol=1e-10)
    assert ("pdebench_frmse_high" in found) == (shape != (9, 12))


def test_on_the_sphere_every_point_counts_the_same_and_there_is_no_frmse():
    prediction, truth = frames((7, 12))
    found = scored(prediction, truth, Sphere(7, 12))
    assert found["the_well_vrmse"] == pytest.approx(well_vrmse(prediction, truth).mean(), rel=1e-12)
    assert "pdebench_frmse" not in found


def test_missing_values_score_as_if_those_points_and_rollouts_were_not_there():
    prediction, truth = frames((32,))
    holed = truth.clone()
    holed[..., 20:] = holed[2] = torch.nan
    found = scored(prediction, holed, grid(32))
    known = prediction[:2, ..., :20], truth[:2, ..., :20]
    assert found["the_well_vrmse"] == pytest.approx(well_vrmse(*known).mean(), rel=1e-12)
    assert found["pdebench_nrmse"] == pytest.approx(nrmse(*known), rel=1e-12)
    without_gaps = np.array(frmse(prediction[:2].where(~holed[:2].isnan(), truth[:2]), truth[:2]))
    np.testing.assert_allclose(found["pdebench_frmse"], without_gaps * (32 / 20) ** 0.5, rtol=1e-10)


@pytest.mark.parametrize("batch_size", [2, 16])
def test_an_evaluation_gives_them_for_the_whole_split(toys, batch_size):
    dataset = open_dataset(toys / "torus", "id")
    settings = EvaluationSettings(batch_size=batch_size)
    scores = Evaluator(toys / "pretrained", settings, DeviceMesh()).evaluate(dataset).scores
    whole = torch.from_numpy(np.stack([trajectory.fields for trajectory in dataset])).double()
    forecast = load(toys / "pretrained").rollout(**rollout_arguments(toys, "torus")).detach().double()
    truth = whole[:, 3:]
    for prefix, prediction in (("", forecast), ("persistence_", whole[:, 2:3].expand_as(truth))):
        assert scores[f"{prefix}the_well_vrmse"] == pytest.approx(well_vrmse(prediction, truth).mean(), rel=1e-5)
        assert scores[f"{prefix}pdebench_nrmse"] == pytest.approx(nrmse(prediction, truth), rel=1e-5)
        assert scores[f"{prefix}pdebench_frmse"] == [pytest.approx(frmse(prediction, truth)[0], rel=1e-5), None, None]

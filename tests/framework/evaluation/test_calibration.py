"""The errors on `val` that are stored with a model."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from data_tools.format.dataset import open_dataset
from framework.evaluation.calibration import calibrate
from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.settings import EvaluationSettings
from framework.models.problem import Problem
from framework.saving.models import SavedModel
from tests.support.models import randomised, save


@pytest.fixture
def model(toys):
    return randomised(toys, families=["torus"])


@pytest.fixture
def split(toys, model):
    return EvaluationSet(open_dataset(toys / "torus", "val"), model.view(), EvaluationSettings())


def test_the_stored_errors_are_the_medians_of_plain_rollouts(model, split):
    problem = Problem.of_batch(split.view, split.batch(split.starts, 0, split.view.window + split.steps))
    with torch.no_grad():
        frames = model(problem, split.steps).frames
    stored = calibrate(model, split).val_errors
    for found, forecast in ((stored.errors, frames), (stored.persistence_errors, problem.persistence())):
        errors = (forecast - problem.targets()).square().mean((1, 2)).sqrt()
        assert np.array(found) == pytest.approx(np.median(errors, axis=1), rel=1e-3)


def test_the_errors_are_saved_even_if_rollouts_diverge_and_a_model_without_them_opens(model, split, tmp_path):
    model.next_frame = lambda problem, frames, step, context: frames[-1] * (torch.nan if step else 1)
    model.calibrations = {"torus": calibrate(model, split)}
    save(model, tmp_path / "model")
    assert SavedModel(tmp_path / "model").calibrations == model.calibrations
    assert min(model.calibrations["torus"].val_errors.errors[1]) > 1e20
    content = json.loads((tmp_path / "model/model.json").read_text())
    del content["val_errors"]
    (tmp_path / "model/model.json").write_text(json.dumps(content))
    assert SavedModel(tmp_path / "model").calibrations == {
        "torus": replace(model.calibrations["torus"], val_errors=None)
    }

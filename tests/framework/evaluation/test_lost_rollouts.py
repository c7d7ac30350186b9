"""A rollout that is not finite stays in every mean, and a truth that is missing stays out."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from data_tools.loading.climatology import Climatology
from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.rollouts import score_rollouts
from framework.evaluation.scoring.all_scores import AllScores
from framework.evaluation.scoring.summary import summarise
from framework.evaluation.settings import EvaluationSettings
from framework.models.calibration import Calibration
from framework.placement.process_group import ProcessGroup
from opmix import open_dataset, write_dataset
from tests.support.data import DOMAINS
from tests.support.models import randomised

METRICS = {"mean": lambda frames: frames.mean((frames.prediction - frames.truth).abs())}
OF_ENSEMBLE = ("crps", "ensemble", "spread_over", "rank")
NOT_MEANS = ("trajectories", "steps", "diverged", "median", "members", "environments", "spectrum_truth")
NOT_MEANS += ("good_for", "bounded", "unfamiliar", "estimated")


def summary(toys, dataset, spoil=lambda frame: None):
    """The scores, if `spoil` changes each frame (*space, rollout and then member, field) on its way to them."""
    model = randomised(toys, families=["torus"])

    def predict(problem, steps, each):
        def spoilt(frame):
            spoil(frame := frame.clone())
            each(frame)

        return model(problem, steps, each=spoilt)

    split = EvaluationSet(dataset, model.view("torus"), EvaluationSettings(members=3))
    climatology = Climatology.of(open_dataset(toys / "torus", "train"), [])
    scores = partial(AllScores, climatology=climatology, metrics=METRICS)
    rows = score_rollouts(predict, split, split.starts, ProcessGroup(), scores, model, Calibration.guessed(2))
    return summarise(rows, [entry.environment for entry in dataset.entries], "ab")


def numbers(score):
    """Of a score by field, those of the first field."""
    return numbers(next(iter(score.values()))) if isinstance(score, dict) else np.array(score, float).ravel()


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
@pytest.mark.parametrize("copies", [slice(1, None, 5), slice(1, 2), slice(6, 7)], ids=["all", "control", "member"])
def test_one_value_that_is_not_finite_leaves_no_mean_finite(toys, value, copies):
    found = summary(toys, open_dataset(toys / "torus", "id"), lambda frame: frame[0, 0, copies, 0].fill_(value))
    has_lost_control, has_lost_member = copies.start == 1, copies.stop != 2
    for name, score in found.items():
        if name.startswith(("persistence", "climatology")):
            assert np.isfinite(numbers(score)[0]), name
        elif not name.startswith(NOT_MEANS):
            is_lost = has_lost_member if name.startswith(OF_ENSEMBLE) else has_lost_control
            values = numbers(score)[numbers(score) != 0]  # a spectrum may have a bin with no modes
            assert np.isnan(values).all() == (is_lost or name == "crps_over_mae"), name
    assert [one["vrmse"] is None for one in found["environments"].values()] == [False, has_lost_control, False]


def test_a_rollout_with_no_truth_changes_no_mean(toys, tmp_path):
    whole = open_dataset(toys / "torus", "id")
    blank = whole[0].fields.copy()
    blank[3:] = np.nan
    splits = {"id": [*whole, replace(whole[0], fields=blank, environment=7)]}
    about = {"domain": DOMAINS["torus"], "fields": ["a", "b"], "parameters": ["rate"], "given_frames": 3}
    write_dataset(tmp_path / "d", splits, family="torus", allow_missing=True, **about)
    found = summary(toys, open_dataset(tmp_path / "d"))
    for name, score in summary(toys, whole).items():
        if name not in ("trajectories", "environments"):
            np.testing.assert_allclose(numbers(found[name]), numbers(score), rtol=1e-4, atol=1e-6, err_msg=name)


def test_gaps_do_not_lower_the_spectrum_of_the_error(toys, tmp_path):
    trajectories = list(open_dataset(toys / "torus", "id"))
    for trajectory in trajectories:
        trajectory.fields[-1, :, :4] = np.nan
    about = {"domain": DOMAINS["torus"], "fields": ["a", "b"], "parameters": ["rate"], "given_frames": 3}
    write_dataset(tmp_path / "d", {"id": trajectories}, family="torus", allow_missing=True, **about)
    found = summary(toys, open_dataset(tmp_path / "d"))
    stds = open_dataset(toys / "torus").manifest.statistics["fields"].std
    squares = [(found["rmse_by_lead"][field][-1] / std) ** 2 for field, std in zip("ab", stds, strict=True)]
    assert sum(found["spectrum_error"]) == pytest.approx(np.mean(squares), rel=1e-5)

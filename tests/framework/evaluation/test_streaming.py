"""Long rollouts and long logs are worked through in pieces, with the results of the whole."""

import h5py
import numpy as np
import pytest

from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.reporting.curves import curves_of
from framework.evaluation.rollouts import score_rollouts
from framework.evaluation.settings import EvaluationSettings
from framework.inference import streaming
from framework.inference.loading import load
from framework.placement.process_group import ProcessGroup
from framework.training.counting import CostCounter
from launchers.cli import main
from opmix import open_dataset
from tests.support.data import write_toy


@pytest.fixture
def in_small_pieces(monkeypatch):
    def shrink():
        monkeypatch.setattr(streaming, "_VALUES_AT_ONCE", 1100)
        monkeypatch.setattr(streaming, "_MOST_FORCING_HELD", 0)

    return shrink


def scores(toys, folder, **settings):
    model = load(toys / "pretrained")
    split = EvaluationSet(open_dataset(folder, "id"), model.view("box"), EvaluationSettings(**settings))
    return score_rollouts(model, split, split.starts, ProcessGroup())


def test_scores_and_forecasts_do_not_depend_on_the_pieces(toys, tmp_path, in_small_pieces):
    folder = write_toy(tmp_path / "d", "box", frames=20)
    results = []
    for prepare in (lambda: None, in_small_pieces):
        prepare()
        predict = ["predict", str(toys / "pretrained"), str(folder), "--split=id", "--start=3", "--steps=17"]
        assert main([*predict, "--out", str(tmp_path / "out.h5")]) == 0
        with h5py.File(tmp_path / "out.h5") as file:
            results.append(scores(toys, folder, skip_share=0.3) | {"forecast": file["a"][:]})
    for name, rows in results[0].items():
        np.testing.assert_allclose(results[1][name], rows, rtol=1e-9, err_msg=name)


def test_a_long_rollout_holds_few_more_tensors_than_a_short_one(toys, tmp_path, in_small_pieces):
    in_small_pieces()
    folder = write_toy(tmp_path / "d", "box", frames=103)
    peaks = []
    for steps in (1, 10, 100):  # the first builds the bases
        with CostCounter("cpu") as counter:
            scores(toys, folder, max_steps=steps)
        peaks.append(counter.peak)
    frames = 90 * 5 * 2 * 35 * 8  # in float64
    assert peaks[2] - peaks[1] < frames


def test_a_curve_keeps_the_means_of_a_long_log_in_few_points():
    records = ({"step": step, "family_loss": {"a": 3.0 * step}} for step in range(1, 5001))
    steps, losses = curves_of(records)["family_loss"]["a"].points()
    assert 64 <= len(steps) <= 128 and steps[0] < 64 and steps[-1] > 4936
    np.testing.assert_allclose(losses, 3 * steps)

"""An evaluation that is stopped goes on from the rollouts that it has scored."""

import itertools
from dataclasses import replace

from data_tools.outputs import Output, Writer
from framework.evaluation.evaluator import Evaluator
from framework.evaluation.settings import EvaluationSettings
from framework.placement.device_mesh import DeviceMesh
from opmix import open_dataset

ONE_BY_ONE = EvaluationSettings(batch_size=1)


def evaluate(toys, progress, stop_at=None, settings=ONE_BY_ONE):
    """The result, and the batches that it was about to score."""
    progress = progress and Output(progress, Writer("a test"))
    asked = itertools.count()
    evaluator = Evaluator(toys / "pretrained", settings, DeviceMesh())
    result = evaluator.evaluate(open_dataset(toys / "torus", "id"), None, progress, lambda: next(asked) == stop_at)
    return result, next(asked)


def test_only_the_rest_is_scored_and_the_scores_are_the_same(toys, tmp_path):
    unbroken, batches = evaluate(toys, None)
    assert evaluate(toys, tmp_path / "progress", stop_at=2)[0] is None
    resumed, rest = evaluate(toys, tmp_path / "progress")
    assert resumed.scores == unbroken.scores and rest == batches - 2 > 0


def test_progress_under_other_settings_is_not_used(toys, tmp_path):
    evaluate(toys, tmp_path / "progress", stop_at=2)
    shorter = replace(ONE_BY_ONE, max_steps=1)
    found, expected = (evaluate(toys, progress, settings=shorter) for progress in (tmp_path / "progress", None))
    assert (found[0].scores, found[1]) == (expected[0].scores, expected[1])

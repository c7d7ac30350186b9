import pytest
import torch

from framework.training.progress import TrainingProgress
from framework.training.schedule import Schedule
from framework.training.settings import TrainSettings
from opmix import OpmixError
from tests.support.own_code import halving, named


def rates(schedule, steps=range(10), progress=None):
    own = Schedule(TrainSettings(steps=10, learning_rate=1.0, warmup=0, schedule=schedule))
    return [own.rate_at(step, progress or TrainingProgress()) for step in steps]


def test_cosine_is_torchs_and_a_scheduler_can_start_at_any_step():
    optimiser = torch.optim.SGD([torch.zeros(1)], 1.0)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 10)
    expected = []
    for _ in range(10):
        expected += scheduler.get_last_lr()
        optimiser.step()
        scheduler.step()
    assert rates("cosine") == pytest.approx(expected)
    assert rates({"_target_": "torch.optim.lr_scheduler.CosineAnnealingLR", "T_max": 10}, range(6, 10)) == expected[6:]


def test_wsd_holds_and_then_falls():
    assert rates("wsd") == pytest.approx([1] * 9 + [0.5])


def test_a_function_gives_a_factor():
    assert rates(named(halving, every=4)) == [1] * 4 + [0.5] * 4 + [0.25] * 2
    with pytest.raises(OpmixError, match=r"does not fit .*halving"):
        rates(named(halving, evry=4))


def test_a_plateau_is_that_of_the_validations():
    plateau = {"_target_": "torch.optim.lr_scheduler.ReduceLROnPlateau", "patience": 0, "factor": 0.5}
    assert rates(plateau, [5], TrainingProgress(validations=[(1, 0.5), (2, 0.4), (3, 0.45), (4, None)])) == [0.25]


def test_a_budget_moves_the_schedule_on_only_where_it_is_ahead_of_the_steps():
    settings = TrainSettings(steps=100, minutes=1)
    assert [TrainingProgress(seconds).schedule_step(10, settings) for seconds in (3, 30, 61)] == [10, 50, 99]

"""A user's additions to a recipe are composed, and refused before any job if they cannot work."""

import pytest

from launchers.config.composition import compose
from launchers.plan.preflight import make_plan
from opmix import OpmixError

OWN = "tests.support.own_code"


@pytest.fixture
def planned(toys, tmp_path):
    def plan(*overrides, data=(f"dataset={toys / 'torus'}", "recipe=fit")):
        recipe = compose([*data, "size=smoke", "cluster=local", f"run_dir={tmp_path / 'run'}", *overrides])
        make_plan(recipe)
        return recipe

    return plan


def test_targets_take_the_place_of_names(planned):
    overrides = ["+train.optimiser._target_=torch.optim.SGD", "+train.optimiser.momentum=0.9"]
    train = planned(*overrides, f"+train.schedule._target_={OWN}.halving").train
    assert train.optimiser == {"_target_": "torch.optim.SGD", "momentum": 0.9}
    assert train.schedule == {"_target_": f"{OWN}.halving"}


def test_a_users_dataset_takes_a_weight(planned, toys):
    data = ["recipe=imooe", "data.only=[]", f"data.extra=['{toys / 'torus'}','{toys / 'box'}']"]
    recipe = planned("+data.families.torus.weight=3", data=data)
    assert {one.family: one.weight for one in recipe.datasets()} == {"torus": 3, "box": 1}
    with pytest.raises(OpmixError, match="torsu"):
        planned("+data.families.torsu.weight=3", data=data)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+objective.terms.a._target_=nowhere.loss", "cannot be imported"),
        (f"+objective.terms.a={{_target_:{OWN}.roughness,powr:1}}", "unexpected keyword argument 'powr'"),
        (f"+objective.terms.a={{_target_:{OWN}.roughness,families:[tours]}}", "families=tours"),
        ("+evaluate.metrics.a=3", "needs a function or a class"),
        ("+train.optimiser._target_=torch.optim.LBFGS", "train.optimiser"),
        ("+train.schedule._target_=torch.optim.lr_scheduler.StepLR", "step_size"),
        ("+train.callbacks.a._target_=__main__.f", "cannot be found by a job"),
        ("+objective.field_weights.c=2", "field_weights=c"),
        ("model.conserve=[c]", "model.conserve=c"),
        ("model.cycles=[year]", "date"),
        ("train.minutes=0", "must be positive"),
    ],
)
def test_what_cannot_work_is_refused(planned, override, message):
    with pytest.raises(OpmixError, match=message):
        planned(override)

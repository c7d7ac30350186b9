"""A run with a user's loss, optimiser and callback, and with early stopping, is placed and resumed like any other."""

import json

import pytest

import opmix
from framework.saving.log_records import read_records
from tests.support.models import SHALLOW, toy_plan
from tests.support.own_code import Counter, named, roughness
from tests.support.ranks import run_on_ranks
from tests.support.reference import distance, train_plainly
from tests.support.runs import weights

pytestmark = pytest.mark.slow

OWN = SHALLOW | {
    "families": ["torus", "box"],
    "terms": {"rough": named(roughness, weight=0.01)},
    "optimiser": {"_target_": "torch.optim.NAdam", "weight_decay": 0.01},
    "schedule": "cosine",
    "steps": 4,
    "rollout": 2,
}
# The learning rate grows without end, so that the error on val is sure to turn.
PATIENT = OWN | {
    "steps": 40,
    "validate_every": 1,
    "model": {},
    "scored_steps": 4,
    "patience": 2,
    "schedule": {"_target_": "torch.optim.lr_scheduler.ExponentialLR", "gamma": 1.6},
    "callbacks": {"count": named(Counter)},
}
LOW_RANK = {"steps": 4, "rollout": 1, "families": ["box"], "start": "pretrained", "tuned": "low_rank"}


@pytest.fixture(scope="module")
def runs(toys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")

    def train(name, placement, plan, **more):
        return {"action": "train", "placement": placement, "run": str(folder / name), **plan, **more}

    four = [
        train("2x2", (2, 2, 1), OWN, zero=1),
        train("2x1x2", (2, 1, 2), OWN, zero=3),
        train("stopped", (2, 2, 1), OWN, callbacks={"count": named(Counter, limit=2)}),
        train("low rank moved", (2, 1, 2), LOW_RANK, stop_after=2),
    ]
    two = [
        train("patient on two", (2, 1, 1), PATIENT),
        *(train("halted on two", (2, 1, 1), PATIENT, stop_after=stop) for stop in (2, None)),
    ]
    one = [
        train("patient", (1, 1, 1), PATIENT),
        *(train("halted", (1, 1, 1), PATIENT, stop_after=stop) for stop in (2, 1, None)),
        train("low rank", (1, 1, 1), LOW_RANK),
        train("low rank moved", (1, 1, 1), LOW_RANK),
        train("averaged", (1, 1, 1), OWN, average=3, checkpoint_every=1, callbacks={"count": named(Counter, limit=2)}),
        train("patient averaged", (1, 1, 1), PATIENT, average=100, keep_checkpoints=100),
        train("budget", (1, 1, 1), OWN, steps=10**7, minutes=0.02),
    ]
    for count, cases in ((4, four), (2, two), (1, one)):
        run_on_ranks(count, cases, toys, tmp_path_factory.mktemp("ranks"))
    return folder


def log(run):
    return list(read_records(run / "train.jsonl"))


@pytest.mark.parametrize("name", ["2x2", "2x1x2"])
def test_four_ranks_take_the_steps_of_plain_torch(runs, toys, name):
    expected = train_plainly(toy_plan(toys, **OWN))[2].state_dict()
    assert distance(weights(runs / name), expected) < 1e-5
    assert distance(train_plainly(toy_plan(toys, **OWN | {"terms": {}}))[2].state_dict(), expected) > 1e-4


@pytest.mark.parametrize("placement", ["", " on two"])
def test_resuming_is_exact(runs, placement):
    halted, whole = (runs / f"{name}{placement}" for name in ("halted", "patient"))
    assert distance(weights(halted), weights(whole)) == 0
    keys = ("step", "loss", "terms", "learning_rate", "val_vrmse", "seen")
    assert [[record[key] for key in keys] for record in log(halted)] == [[r[key] for key in keys] for r in log(whole)]


def test_patience_ends_a_run_with_its_best_weights(runs):
    errors = [record["val_vrmse"] for record in log(runs / "patient")]
    best = 1 + errors.index(min(errors))
    assert 3 < len(errors) == best + 2 < 40
    assert json.loads((runs / "patient/model/model.json").read_text())["step"] == best
    assert distance(weights(runs / "patient"), weights(runs / f"patient/checkpoints/step-{best:08}")) == 0
    assert [record["val_vrmse"] for record in log(runs / "patient on two")] == pytest.approx(errors, rel=1e-3)


def test_a_callback_stops_every_rank(runs):
    assert [record["seen"] for record in log(runs / "stopped")] == [1, 2]
    assert opmix.load(runs / "stopped").trained_steps == 2


@pytest.mark.parametrize("name", ["averaged", "patient averaged"])
def test_a_run_that_ends_early_still_has_the_average_of_its_weights(runs, name):
    steps = range(1, opmix.load(runs / name).trained_steps + 1)
    raw = [weights(runs / f"{name}/checkpoints/step-{step:08}") for step in steps]
    mean = {key: sum(one[key] for one in raw) / len(raw) for key in raw[0]}
    assert distance(weights(runs / name), mean) < 1e-6 < distance(raw[-1], mean)


def test_a_budget_ends_a_run_at_the_foot_of_its_schedule(runs):
    records = log(runs / "budget")
    assert records[-1]["learning_rate"] < 1e-9 and "val_vrmse" in records[-1]


def test_low_rank_tuning_changes_shared_matrices_by_that_rank_under_any_placement(runs, toys):
    found, before = weights(runs / "low rank"), weights(toys / "pretrained")
    changes = [found[name] - before[name] for name in found if name.endswith("skip.weight")]
    assert changes and all((1e-3 * change.norm() < change.svd().S).sum() == 2 for change in changes)
    assert distance(weights(runs / "low rank moved"), found) < 1e-5

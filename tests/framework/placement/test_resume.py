"""A run that is stopped, and goes on under other placements, ends where an unbroken one does."""

import pytest

from framework.saving.log_records import read_records
from tests.support.models import REFINED, SHALLOW, toy_plan
from tests.support.ranks import run_on_ranks
from tests.support.reference import distance, train_plainly
from tests.support.runs import weights

PLAN = SHALLOW | {"steps": 10, "rollout": 2, "validate_every": 3, "families": ["box", "globe"]}
ZEROS = range(4)
SHORT = SHALLOW | {"steps": 4, "rollout": 1, "families": ["torus", "box"]}
FROZEN = {"steps": 4, "rollout": 1, "families": ["box", "mesh"], "start": "pretrained", "model": {}}
SOLVED = SHALLOW | {"steps": 6, "rollout": 2, "families": ["waves", "torus"]}


@pytest.fixture(scope="module")
def runs(toys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    results = {}

    def train(name, placement, zero=0, stop_after=None, **more):
        settings = {"run": str(folder / name), "zero": zero, "stop_after": stop_after, **PLAN, **more}
        return name, {"action": "train", "placement": placement, **settings}

    def evaluate(placement, family):
        case = {"action": "evaluate", "placement": placement, "run": str(folder / "unbroken"), "family": family}
        return (placement, family), case

    launches = {
        4: [train("moved", (1, 2, 2), 0, 2), train("moved", (2, 1, 2), 3, 2)],
        1: [
            train("moved", (1, 1, 1), 1, 1),
            train("unbroken", (1, 1, 1)),
            *(evaluate((1, 1, 1), f) for f in ("globe", "box")),
        ],
        2: [
            train("moved", (2, 1, 1), 2, 2),
            train("moved", (1, 2, 1), 0),
            *(train(f"whole {zero}", (2, 1, 1), zero, **SHORT) for zero in ZEROS),
            *(train(f"halted {zero}", (2, 1, 1), zero, stop, **SHORT) for zero in ZEROS for stop in (2, None)),
            *(evaluate(placement, f) for placement in [(2, 1, 1), (1, 2, 1), (1, 1, 2)] for f in ("globe", "box")),
            train("frozen", (2, 1, 1), 3, 2, **FROZEN),
            train("frozen", (1, 1, 2), 2, **FROZEN),
            train("refined", (2, 1, 1), 1, 2, **SHORT | REFINED),
            train("refined", (1, 1, 2), 3, **SHORT | REFINED),
            train("solved", (2, 1, 1), 2, 3, **SOLVED),
            train("solved", (1, 1, 2), 0, **SOLVED),
            train("bf16", (1, 1, 2), 1, precision="bf16"),
        ],
    }
    for count, cases in launches.items():
        outcomes = run_on_ranks(count, [case for _, case in cases], toys, tmp_path_factory.mktemp("ranks"))
        for (name, _), outcome in zip(cases, outcomes, strict=True):
            results.setdefault(name, []).append(outcome)
    return folder, results


def test_one_ranks_request_stops_them_all(runs):
    assert [outcome["finished"] for outcome in runs[1]["moved"]] == [False] * 4 + [True]


def test_a_run_that_trains_adapters_alone_resumes_too(runs, toys):
    found, before = weights(runs[0] / "frozen"), weights(toys / "pretrained")
    assert distance(found, train_plainly(toy_plan(toys, **FROZEN))[2].state_dict()) < 1e-5
    assert all(found[name].equal(before[name]) == ("family:" not in name) for name in found.keys() & before.keys())


def test_muon_and_the_average_go_on_under_another_placement(runs, toys):
    expected = train_plainly(toy_plan(toys, **SHORT | REFINED))[2].state_dict()
    assert distance(weights(runs[0] / "refined"), expected) < 1e-5


def test_a_source_that_is_solved_on_the_fly_resumes_like_stored_data(runs, toys):
    assert [outcome["finished"] for outcome in runs[1]["solved"]] == [False, True]
    assert distance(weights(runs[0] / "solved"), train_plainly(toy_plan(toys, **SOLVED))[2].state_dict()) < 1e-5


def test_five_placements_in_turn_end_like_one_process(runs, toys):
    folder, results = runs
    assert distance(weights(folder / "moved"), train_plainly(toy_plan(toys, **PLAN))[2].state_dict()) < 1e-5
    for moment in ("exp_avg", "exp_avg_sq"):
        moved, unbroken = (
            {name: values for name, values in results[run][-1]["moments"].items() if name.endswith(moment)}
            for run in ("moved", "unbroken")
        )
        assert distance(moved, unbroken) < 1e-5


def test_samples_and_schedules_go_on_where_they_stopped(runs):
    moved, unbroken = (list(read_records(runs[0] / name / "train.jsonl")) for name in ("moved", "unbroken"))
    assert [record["step"] for record in moved] == list(range(1, 11))
    assert "val_vrmse" in moved[2]
    for ours, theirs in zip(moved, unbroken, strict=True):
        for key in ("family_loss", "grad_norm", "learning_rate", "invariance_weight", "rollout", "val_vrmse"):
            assert ours.get(key, 0) == pytest.approx(theirs.get(key, 0), rel=1e-5)


@pytest.mark.parametrize("zero", ZEROS)
def test_resuming_on_the_same_placement_is_exact(runs, zero):
    assert distance(weights(runs[0] / f"halted {zero}"), weights(runs[0] / f"whole {zero}")) == 0


@pytest.mark.parametrize("family", ["globe", "box"])
@pytest.mark.parametrize("placement", [(2, 1, 1), (1, 2, 1), (1, 1, 2)], ids=str)
def test_scores_do_not_depend_on_the_placement(runs, placement, family):
    (found,), (expected,) = runs[1][placement, family], runs[1][(1, 1, 1), family]
    assert found["trajectories"] == 5
    published = ("the_well_vrmse", "pdebench_nrmse", *["pdebench_frmse_low"] * (family == "box"))  # on grids only
    for key in ("vrmse", "nmse", "frmse", "vrmse_by_step", "vrmse_spread", "persistence_vrmse", *published):
        assert found[key] == pytest.approx(expected[key], rel=1e-5)


def test_bf16_acts_and_stays_close_to_float32(runs):
    low, full = ([r["loss"] for r in read_records(runs[0] / name / "train.jsonl")] for name in ("bf16", "unbroken"))
    # The first step's output is exactly zero, so any rounding there would be the state's or the statistics'.
    assert low[0] == pytest.approx(full[0], rel=1e-6)
    assert low != pytest.approx(full, rel=1e-6)
    assert low == pytest.approx(full, rel=1e-2)

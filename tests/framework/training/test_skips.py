"""A loss that is not finite on one rank: all skip the step, and all stop if it goes on."""

import pytest

import opmix
from framework.saving.log_records import read_records
from framework.saving.run_folder import RunFolder
from tests.support.models import SHALLOW, toy_plan
from tests.support.ranks import run_on_ranks
from tests.support.reference import distance, train_plainly

PLAN = SHALLOW | {
    "steps": 5,
    "rollout": 1,
    "optimiser": "muon",
    "families": ["torus", "box"],
    "checkpoint_every": 1,
    "keep_checkpoints": 9,
}
SPREADS = [((2, 1, 1), zero) for zero in range(4)] + [((1, 2, 1), 1), ((1, 1, 2), 0)]


@pytest.fixture(scope="module")
def runs(toys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")

    def train(name, placement=(2, 1, 1), zero=0, **more):
        return {"action": "train", "run": str(folder / name), "placement": placement, "zero": zero, **PLAN, **more}

    cases = [
        train("always", spoilt=list(range(2, 40)), steps=40),
        train("from the start", zero=2, spoilt=list(range(5))),
        train("one family", spoilt=list(range(0, 40, 2)), steps=40, batch=[1, 2, 1]),
        *(train(f"{placement} {zero}", placement, zero, spoilt=[2]) for placement, zero in SPREADS),
        train("unbroken", zero=3, spoilt=[0, 3]),
        *(train("halted", zero=3, spoilt=[0, 3], stop_after=stop) for stop in (1, 4, None)),
    ]
    return folder, run_on_ranks(2, cases, toys, tmp_path_factory.mktemp("ranks"))


@pytest.fixture(scope="module")
def expected(toys):
    return train_plainly(toy_plan(toys, **PLAN), skipped=[2])[2]


@pytest.mark.parametrize(("placement", "zero"), SPREADS, ids=str)
def test_the_step_changes_nothing_on_any_rank(runs, expected, placement, zero):
    run = runs[0] / f"{placement} {zero}"
    assert distance(opmix.load(run).state_dict(), expected.state_dict()) < 1e-5
    history = list(read_records(run / "train.jsonl"))
    assert [record["step"] for record in history if record["skipped"]] == [3] and history[2]["loss"] is None


def test_a_run_resumes_exactly_from_a_skipped_step_even_if_its_first_was_one(runs):
    assert distance(*(opmix.load(runs[0] / name).state_dict() for name in ("halted", "unbroken"))) == 0


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (0, ["diverged at step 10, after 8 skipped in a row", "the loss is not finite on", "train.learning_rate"]),
        (1, ["diverged at step 2", "opmix inspect"]),
        (2, ["diverged at step 15, on torus alone", "training trajectories"]),
    ],
)
def test_all_ranks_stop_with_one_diagnosis(runs, case, words):
    first, second = runs[1][case]["errors"]
    assert first == second and all(word in first for word in words), first


def test_skipped_steps_do_not_crowd_out_the_checkpoints_before_them(runs):
    assert [folder.name[-1] for folder in RunFolder(runs[0] / "always").checkpoints()] == ["1", "2"]

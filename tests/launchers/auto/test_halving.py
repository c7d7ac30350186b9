"""The rounds that made-up candidates get, whose errors are known functions of their time."""

import math

import pytest

from framework.evaluation.candidates import CandidateRecord, Round, errors_among, ranked
from launchers.auto.halving import next_round

BUDGET = 600
OVERHEAD = 3


class Race:
    """Each candidate is (its error after a minute, the power by which that falls, the power that is expected)."""

    def __init__(self, **candidates):
        self.candidates = candidates
        self.records = {name: CandidateRecord() for name in candidates}

    def error(self, name, seconds):
        at_a_minute, power, _ = self.candidates[name]
        return at_a_minute * (60 / seconds) ** power

    def step(self, own):
        exponents = {name: expected for name, (_, _, expected) in self.candidates.items()}
        if (turn := next_round(self.records, exponents, own, BUDGET)) is None:
            return False
        name, current = turn
        self.records[name].rounds.append(current)
        trained = sum(one.allowed for one in self.records[name].rounds)
        current.errors = [self.error(name, trained)] * 4
        current.seconds, current.overhead, current.is_over = current.allowed + OVERHEAD, OVERHEAD, True
        current.is_last |= self.candidates[name][1] == 0
        return True

    def run(self, *tasks):
        while sum(map(self.step, tasks or [list(self.candidates)])):
            pass
        return ranked(self.records)


FIELDS = {
    "a clear winner": {"fit": (0.1, 0.5, 0.5), "continuous": (0.9, 0.5, 0.5), "finetune": (0.5, 0.25, 0.25)},
    "a head start that is lost": {"fit": (0.2, 0.6, 0.5), "zero-shot": (0.3, 0, 0), "finetune": (0.15, 0.2, 0.25)},
    "a head start that lasts": {"fit": (0.4, 0.4, 0.5), "zero-shot": (0.3, 0, 0), "finetune": (0.1, 0.3, 0.25)},
    "a close race": {"fit": (0.2, 0.5, 0.5), "continuous": (0.18, 0.5, 0.5), "finetune": (0.12, 0.25, 0.25)},
    "zero-shot is overtaken": {"fit": (0.2, 0.5, 0.5), "zero-shot": (0.1, 0, 0)},
}


@pytest.mark.parametrize("candidates", FIELDS.values(), ids=FIELDS)
def test_one_machine_comes_near_the_best_that_has_all_the_time(candidates):
    race = Race(**candidates)
    rows = race.run()
    assert rows[0]["val_vrmse"] <= 1.3 * min(race.error(name, BUDGET) for name in candidates)
    assert 0.9 * BUDGET <= sum(row["seconds"] for row in rows) <= BUDGET + 0.1
    assert [row["outcome"] for row in rows] == ["chosen", *["behind"] * (len(rows) - 1)]


@pytest.mark.parametrize("candidates", FIELDS.values(), ids=FIELDS)
@pytest.mark.parametrize("at_once", [True, False], ids=["side by side", "one job after another"])
def test_jobs_of_their_own_never_wait_for_each_other(candidates, at_once):
    race = Race(**candidates)
    for tasks in [[[name] for name in candidates]] if at_once else [[[name]] for name in candidates]:
        rows = race.run(*tasks)
    assert rows[0]["val_vrmse"] <= 1.02 * min(race.error(name, BUDGET) for name in candidates)
    assert max(row["seconds"] for row in rows) <= BUDGET + 0.1


def test_a_job_that_is_far_behind_gives_its_node_back():
    race = Race(**FIELDS["a clear winner"])
    assert race.run(["fit"], ["continuous"], ["finetune"])[-1]["seconds"] < 0.2 * BUDGET


def test_an_exact_equation_ends_the_run_early():
    rows = Race(fit=(0.1, 0.5, 0.5), continuous=(1e-5, 0, 0.5)).run()
    assert rows[0]["name"] == "continuous" and sum(row["seconds"] for row in rows) < 0.1 * BUDGET


def test_the_only_candidate_that_applies_has_one_round_of_all_the_time():
    race = Race(fit=(0.1, 0.5, 0.5), continuous=(1, 0, 0.5))
    race.records["continuous"].refusal = "does not apply: it is steady."
    chosen, other = race.run(["fit"])
    assert [one.allowed for one in race.records["fit"].rounds] == [BUDGET]
    assert (chosen["name"], other["outcome"]) == ("fit", "does not apply: it is steady.")


def test_a_round_that_was_stopped_goes_on_with_its_own_time():
    stopped = Round(24.0, seconds=10.0)
    assert next_round({"fit": CandidateRecord([stopped])}, {"fit": 0.5}, ["fit"], BUDGET) == ("fit", stopped)


def test_a_few_rollouts_are_compared_with_the_same_few():
    errors = errors_among({"all": [0.1, 0.3, 0.8], "few": [0.2], "diverged": [0.1, None, 0.1]})
    assert errors == pytest.approx({"all": 0.4, "few": 0.8, "diverged": math.inf})


@pytest.mark.parametrize(("errors", "chosen"), [((3e-7, 6e-7), "quick"), ((3e-4, 6e-4), "slow")])
def test_of_two_exact_models_the_quicker_is_chosen(errors, chosen):
    rounds = [Round(1, is_over=True, errors=[e], seconds_for_a_frame=s) for e, s in zip(errors, (1, 0.01), strict=True)]
    assert ranked({"slow": CandidateRecord(rounds[:1]), "quick": CandidateRecord(rounds[1:])})[0]["name"] == chosen

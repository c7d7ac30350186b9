"""Who gets the next round, and for how long. It follows from the candidates' records alone, so any job can go on."""

import math
from collections.abc import Mapping, Sequence

from framework.evaluation.candidates import CandidateRecord, Round, errors_among

# The winner must get most of the time, since a network's error falls as the root of it, or faster.
_TRIAL_SHARES = (0.04, 0.1)  # of the budget, for each candidate in the first round and in the second
_SHORTEST_TRIAL = 4.0  # seconds, unless that is over a tenth of the budget
_MOST_FOR_FIRST_TRIALS = 0.6  # of the budget
_MOST_IN_SECOND_ROUND = 2
_LEAST_FOR_LAST_ROUND = 0.55  # of the budget: second trials that would leave less are not held
_LEAST_WORTH_A_ROUND = 0.05  # of the budget
# How many times worse a candidate's expected error may be for it to go on: after each trial, than that of its best
# rival; and than the best error that any candidate has reached.
_BEHIND_RIVALS = (2.0, 1.3)
_BEHIND_ALL = 10.0


def next_round(
    records: Mapping[str, CandidateRecord], exponents: Mapping[str, float], own: Sequence[str], budget: float
) -> tuple[str, Round] | None:
    """The candidate among `own` that is to work next, and its round, which may have begun. None when all is done.

    Args:
        records: Of all the candidates. The others work side by side with these, in jobs that may not have started.
        exponents: The power of its time of training by which each one's error is expected to fall; 0 if it has none.
        own: The candidates that share the budget, in the order in which to try them.
        budget: In seconds.
    """
    alive = {name: record for name, record in records.items() if not record.refusal}
    ours = {name: alive[name] for name in own if name in alive}
    left = budget - sum(records[name].seconds for name in own)
    for name, record in ours.items():
        if record.rounds and not record.rounds[-1].is_over:
            return name, record.rounds[-1]
    has_time = left > (1 - _MOST_FOR_FIRST_TRIALS) * budget or not any(record.scored for record in ours.values())
    for name, record in ours.items():
        if not record.rounds and has_time:
            return name, Round(max(left, 1), is_last=True) if len(alive) == 1 else _trial(0, budget)
    if left < _LEAST_WORTH_A_ROUND * budget:
        return None
    going_on = _contenders(alive, exponents, 0, budget)
    has_rivals = len(going_on) > 1 or any(name not in own and not alive[name].scored for name in alive)
    in_second = [name for name in going_on if name in ours][:_MOST_IN_SECOND_ROUND] if has_rivals else []
    in_second += [name for name in _unconfirmed(alive, exponents, budget) if name in ours]
    untried = [name for name in in_second if len(ours[name].rounds) == 1]
    cost = sum(_trial(1, budget).allowed + ours[name].rounds[0].overhead for name in untried)
    if untried and (left - cost > _LEAST_FOR_LAST_ROUND * budget or len(untried) < len(in_second)):
        return untried[0], _trial(1, budget)
    if any(len(alive[name].scored) > 1 for name in going_on if name in ours):
        going_on = _contenders(alive, exponents, 1, budget)
    for name in going_on:
        if name in ours and ours[name].can_improve:
            return name, Round(max(left - ours[name].rounds[-1].overhead, left / 2), is_last=True)
    return None


def _trial(number: int, budget: float) -> Round:
    return Round(max(_TRIAL_SHARES[number] * budget, min(_SHORTEST_TRIAL, budget / 10)))


def _expected(
    records: Mapping[str, CandidateRecord], exponents: Mapping[str, float], number: int, budget: float
) -> tuple[dict[str, float], float]:
    """The error that each who has had a trial may reach with the whole budget; and the least that any had by then."""
    so_far = {name: record.scored[: number + 1] for name, record in records.items() if record.scored}
    errors = errors_among({name: rounds[-1].errors for name, rounds in so_far.items()})
    expected = {}
    for name, rounds in so_far.items():
        if len(rounds) > number and not rounds[-1].is_last and math.isfinite(errors[name]):
            expected[name] = errors[name] * (sum(one.allowed for one in rounds) / budget) ** exponents[name]
    return expected, min(errors.values(), default=0)


def _contenders(
    records: Mapping[str, CandidateRecord], exponents: Mapping[str, float], number: int, budget: float
) -> list[str]:
    """Those that training may yet make the best, judged by the errors of a trial, with the most promising first."""
    expected, least = _expected(records, exponents, number, budget)
    trained = sorted((name for name in expected if exponents[name]), key=expected.__getitem__)
    return [
        name
        for name in trained
        if expected[name] <= min(_BEHIND_RIVALS[number] * expected[trained[0]], _BEHIND_ALL * least)
    ]


def _unconfirmed(records: Mapping[str, CandidateRecord], exponents: Mapping[str, float], budget: float) -> list[str]:
    """The most promising, if it is a model that is not trained and has forecast only some of the rollouts."""
    expected, least = _expected(records, exponents, 0, budget)
    leaders = sorted(expected, key=expected.__getitem__)[:1]
    return [name for name in leaders if not exponents[name] and expected[name] <= least]

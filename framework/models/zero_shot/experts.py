"""The list of experts, and how each starts its two rollouts."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch import Tensor

from framework.models.problem import Problem
from framework.models.zero_shot import cycles, modes, transport, waves

Expert = Callable[[Problem], Iterator[Tensor]]  # yields the standardised frames after the history, without end


def history_mean(problem: Problem) -> Iterator[Tensor]:
    """The mean of the given frames at each point, which is the best forecast once all else is forgotten."""
    return itertools.repeat(problem.frames[: problem.view.window].mean(0))


def persistence(problem: Problem) -> Iterator[Tensor]:
    """The last given frame."""
    return itertools.repeat(problem.persistence())


class Listed(NamedTuple):
    """An expert that needs nothing but the problem."""

    expert: Expert
    applies: Callable[[Problem], bool] = lambda problem: True


LISTED = {
    "modes": Listed(modes.linear_modes, modes.applies),
    "cycle": Listed(cycles.cycle, cycles.applies),
    "waves": Listed(waves.waves, waves.applies),
    "transport": Listed(transport.transport, transport.applies),
    "advection": Listed(transport.advection, transport.applies),
    "mean": Listed(history_mean),
    "persistence": Listed(persistence),
}
EXPERTS = ("network", "equation", "hybrid", *LISTED)
NETWORK, EQUATION, MEAN, PERSISTENCE = map(EXPERTS.index, ("network", "equation", "mean", "persistence"))
FALLBACKS = (MEAN, PERSISTENCE)  # they cost nothing and stay finite, so they are never dropped

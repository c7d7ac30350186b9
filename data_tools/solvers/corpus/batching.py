"""Draw many trajectories side by side, and solve in batches whatever they ask for.

A trajectory's random draws depend on its earlier solutions, since one that blows up is drawn again. So each is a
generator, which yields a `Request` whenever it needs a solution, and is sent that.
"""

from collections import defaultdict
from collections.abc import Generator, Hashable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from data_tools.solvers.corpus.arrays import Arrays

# In the states of a batch. It computes each kind of term for all its samples, which a CPU affords only for small ones.
_MOST_VALUES_ON_THE_HOST = 2**11
_MOST_VALUES_ON_A_DEVICE = 2**21


class Request(Protocol):
    """An initial-value problem, and the frames that are wanted of its solution."""

    @property
    def start(self) -> np.ndarray:
        """The state at time 0, (field, *space)."""

    @property
    def kind(self) -> Hashable:
        """Requests of one kind can share a batch."""

    @staticmethod
    def solve(requests: Sequence[Any], arrays: Arrays) -> list[np.ndarray | None]:
        """The frames (time, field, *space) of each of a batch, or None for one that breaks down."""


Result = TypeVar("Result")
Solving = Generator[Request, np.ndarray | None, Result]


def run_together(tasks: Sequence[Solving[Result]], arrays: Arrays) -> list[Result]:
    """What each task returns. In each round, the requests of all that have not ended are solved."""
    results: dict[int, Result] = {}
    answers: dict[int, np.ndarray | None] = dict.fromkeys(range(len(tasks)))
    while answers:
        requests = {}
        for number, answer in answers.items():
            try:
                requests[number] = tasks[number].send(answer)
            except StopIteration as end:
                results[number] = end.value
        answers = {}
        for numbers in _batches(requests, _MOST_VALUES_ON_THE_HOST if arrays.is_host else _MOST_VALUES_ON_A_DEVICE):
            batch = [requests.pop(number) for number in numbers]
            answers.update(zip(numbers, batch[0].solve(batch, arrays), strict=True))
    return [results[number] for number in range(len(tasks))]


def _batches(requests: dict[int, Request], most_values: int) -> list[list[int]]:
    """The numbers of the requests in each batch."""
    kinds = defaultdict(list)
    for number, request in requests.items():
        kinds[request.kind].append(number)
    batches = []
    for numbers in kinds.values():
        size = max(most_values // max(requests[number].start.size for number in numbers), 1)
        batches += [numbers[first : first + size] for first in range(0, len(numbers), size)]
    return batches

"""Write polynomials and their derivatives as tables of integers, so that one kernel evaluates them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

MOST_FACTORS = 3
ABSENT = -1  # in place of a row: the factor is one
# The columns of a table of entries. The last two are rows of the weights and of the result's gradient.
OUTPUT, SIGN, FIRST_FACTOR = range(3)
WEIGHT, GRADIENT, COLUMNS = (FIRST_FACTOR + MOST_FACTORS + number for number in range(3))


class Monomial(NamedTuple):
    """The product of up to three rows of the values, a sign, and one row of the weights."""

    factors: tuple[int, ...]
    sign: int = 1
    weight: int = ABSENT


Polynomial = Sequence[Monomial]


class Polynomials:
    """Some polynomials in so many rows of `values`, with so many rows of `weights`."""

    def __init__(self, polynomials: Sequence[Polynomial], values: int, weights: int) -> None:
        of_results, of_values, of_weights = [], [], []
        for number, polynomial in enumerate(polynomials):
            for factors, sign, weight in polynomial:
                if len(factors) > MOST_FACTORS or not all(0 <= row < values for row in factors):
                    raise ValueError(f"{factors} must be at most {MOST_FACTORS} rows below {values}.")
                if not 0 <= weight < weights:
                    raise ValueError(f"A monomial's weight must be a row below {weights}, and not {weight}.")
                of_results.append(_entry(number, sign, factors, weight, ABSENT))
                of_weights.append(_entry(weight, sign, factors, ABSENT, number))
                for place, row in enumerate(factors):  # the product rule
                    of_values.append(_entry(row, sign, factors[:place] + factors[place + 1 :], weight, number))
        self.rows = values, weights
        self._arrays = [*_table(of_results, len(polynomials)), *_table(of_values, values), *_table(of_weights, weights)]
        self._tables: dict[torch.device, list[Tensor]] = {}

    def tables(self, device: torch.device) -> list[Tensor]:
        """The starts and the entries, copied to a device once: of the results, and of the two gradients in turn.

        Output n is the sum of the entries from starts[n] up to starts[n + 1].
        """
        if device not in self._tables:
            with torch.inference_mode(False):
                self._tables[device] = [torch.from_numpy(array).to(device, torch.int32) for array in self._arrays]
        return self._tables[device]


def _entry(output: int, sign: int, factors: tuple[int, ...], weight: int, gradient: int) -> tuple[int, ...]:
    return output, sign, *factors, *[ABSENT] * (MOST_FACTORS - len(factors)), weight, gradient


def _table(entries: list[tuple[int, ...]], outputs: int) -> tuple[np.ndarray, np.ndarray]:
    ordered = np.array(sorted(entries), np.int32).reshape(-1, COLUMNS)
    return np.searchsorted(ordered[:, OUTPUT], np.arange(outputs + 1)), ordered

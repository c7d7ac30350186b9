"""Sparse regression: choose the few columns that explain a target, from their inner products alone."""

import math
from collections.abc import Sequence

import numpy as np

_NEW_DIRECTION = 1e-9  # the least share of a column's square that the chosen ones must leave


class Selection:
    """Chooses the columns of a least-squares problem by forward-backward stepwise selection, with an L0 penalty.

    A column is worth its place if it lowers the logarithm of the squared residual by more than its penalty.

    Args:
        gram: The columns' inner products.
        moments: Their inner products with the target.
        total: The target's square.
        penalties: One for each column.
        floor: A squared residual that is as good as none.
    """

    def __init__(
        self, gram: np.ndarray, moments: np.ndarray, total: float, penalties: np.ndarray, floor: float
    ) -> None:
        self.norms = np.sqrt(gram.diagonal().clip(1e-300))
        self._gram = gram / self.norms / self.norms[:, None]
        self._moments = moments / self.norms
        self._total = total
        self._penalties = penalties
        self._floor = floor

    def values(self, chosen: Sequence[int]) -> np.ndarray:
        """The least-squares coefficients of some columns."""
        return self._solved(chosen, self._moments[list(chosen)]) / self.norms[list(chosen)]

    def cost(self, chosen: Sequence[int]) -> float:
        """The logarithm of the squared residual, and the penalties."""
        return math.log(self._residual(chosen) + self._floor) + float(self._penalties[list(chosen)].sum())

    def best(self, starts: Sequence[Sequence[int]], most: int) -> list[int]:
        """The cheapest set of up to `most` columns that adding, dropping and swapping reach from any of `starts`."""
        return min((self._improved(list(start), most) for start in starts), key=self.cost)

    def pruned(self, chosen: Sequence[int]) -> list[int]:
        """The columns without those that are not worth their place."""
        kept = list(chosen)
        while kept and self.cost(fewer := min(_without_one(kept), key=self.cost)) < self.cost(kept):
            kept = fewer
        return kept

    def _improved(self, chosen: list[int], most: int) -> list[int]:
        for _ in range(4 * most):
            moves = [self._with_one_more(chosen)] if len(chosen) < most else []
            # Two terms may each be of no use without the other.
            moves += [self._with_one_more(moves[0])] if len(chosen) + 1 < most else []
            if not moves or min(map(self.cost, moves)) >= self.cost(chosen):
                moves = [move for fewer in _without_one(chosen) for move in (fewer, self._with_one_more(fewer))]
            if not moves or self.cost(best := min(moves, key=self.cost)) >= self.cost(chosen) - 1e-9:
                break
            chosen = best
        return chosen

    def _with_one_more(self, chosen: list[int]) -> list[int]:
        rows = self._gram[chosen]
        explained = self._solved(chosen, rows)
        left = 1 - (rows * explained).sum(0)
        gains = (self._moments - self._moments[chosen] @ explained) ** 2 / left.clip(_NEW_DIRECTION)
        costs = np.log((self._residual(chosen) - gains).clip(0) + self._floor) + self._penalties
        costs[left <= _NEW_DIRECTION] = costs[chosen] = np.inf
        return [*chosen, int(costs.argmin())] if np.isfinite(costs.min()) else chosen

    def _residual(self, chosen: Sequence[int]) -> float:
        moments = self._moments[list(chosen)]
        return max(self._total - float(moments @ self._solved(chosen, moments)), 0.0)

    def _solved(self, chosen: Sequence[int], right: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self._gram[np.ix_(chosen, chosen)] + 1e-12 * np.eye(len(chosen)), right)


def _without_one(chosen: list[int]) -> list[list[int]]:
    return [chosen[:place] + chosen[place + 1 :] for place in range(len(chosen))]

"""Find good subsets of a regression's columns of every size, as starts for stepwise selection.

Terms such as u, Δu and u³ may each explain nothing without the others, so adding the best column in turn misses them.
All here takes a Gram matrix whose last row and column are the target's.
"""

import numpy as np

_BEAM = 24
_RIDGE = 1e-10
_NEW_DIRECTION = 1e-8  # the least share of a column's square that the chosen ones must leave


def by_elimination(gram: np.ndarray, pool: np.ndarray, penalties: np.ndarray, most: int) -> list[list[int]]:
    """The subsets of up to `most` columns that are left as the least useful column of a `pool` is dropped in turn."""
    correlations, moments = _normalised(gram)
    kept = np.flatnonzero(pool)
    inverse = np.linalg.inv(correlations[np.ix_(kept, kept)] + _RIDGE * np.eye(len(kept)))
    subsets = []
    while len(kept):
        if len(kept) <= most:
            subsets.append(kept.tolist())
        losses = (inverse @ moments[kept]) ** 2 / np.abs(inverse.diagonal())
        worst = int((losses / penalties[kept] ** 2).argmin())
        rest = np.arange(len(kept)) != worst
        inverse = inverse[rest][:, rest] - np.outer(inverse[rest, worst], inverse[worst, rest]) / inverse[worst, worst]
        kept = kept[rest]
    return subsets


def by_beam_search(gram: np.ndarray, pool: np.ndarray, penalties: np.ndarray, most: int) -> list[list[int]]:
    """The best subset of each size that adding columns of a `pool` to several good subsets at once reaches."""
    correlations, moments = _normalised(gram)
    subsets: list[tuple[int, ...]] = [()]
    explained = np.zeros((1, 0, len(moments)))  # (subset, direction, column): the columns in an orthonormal basis
    overlaps, residuals, paid = moments[None], np.ones(1), np.zeros(1)
    best = []
    for _ in range(most):
        left = 1 - np.square(explained).sum(1)
        gains = np.square(overlaps) / left.clip(_NEW_DIRECTION)
        costs = np.log((residuals[:, None] - gains).clip(_RIDGE)) + paid[:, None] + penalties
        costs[(left <= _NEW_DIRECTION) | ~pool] = np.inf
        larger: dict[tuple[int, ...], tuple[int, int]] = {}
        for place in costs.argsort(axis=None, kind="stable")[: 4 * _BEAM]:
            parent, column = divmod(int(place), len(moments))
            if len(larger) < _BEAM and np.isfinite(costs[parent, column]):
                larger.setdefault(tuple(sorted((*subsets[parent], column))), (parent, column))
        if not larger:
            break
        subsets, (parents, columns) = list(larger), np.array(list(larger.values())).T
        sizes = np.sqrt(left[parents, columns])[:, None]
        known = np.einsum("sd,sdc->sc", explained[parents, :, columns], explained[parents])
        direction = (correlations[columns] - known) / sizes
        explained = np.concatenate([explained[parents], direction[:, None]], axis=1)
        residuals, paid = residuals[parents] - gains[parents, columns], paid[parents] + penalties[columns]
        overlaps = overlaps[parents] - direction * overlaps[parents, columns][:, None] / sizes
        best.append(list(subsets[0]))
    return best


def _normalised(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns' correlations with each other, and with the target."""
    norms = np.sqrt(gram.diagonal().clip(1e-300))
    correlations = gram / norms / norms[:, None]
    return correlations[:-1, :-1], correlations[:-1, -1]

"""Ridge regression of one quantity on the blocks of features that predict it best on held-out data."""

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from framework.models.readout.features import Block
from framework.models.readout.readout import Regression

_RIDGES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # for each row, on features of unit spread
_FEW_RIDGES = (1e-4, 1e-2)  # by which blocks are chosen
_MOST_BLOCKS = 4
_STARTS = 3  # of the search for blocks
_NEARLY_AS_GOOD = 1.5  # times the least error
_LEAST_GAIN = 0.9  # a further block must bring the error below this share of what it was
_GOOD_ENOUGH = 2e-3  # of the quantity's spread
_ROUNDING = 1e-5  # of a block's largest feature: a smaller spread is none
_CONSTANT = Block("one", "domain")
_ONES, _TARGET = "ones", "target"
_KEPT_PRODUCTS = 256


class Columns(NamedTuple):
    """A block's features for each frame, (row, feature), and how a forecast's errors might change them."""

    values: np.ndarray
    errors: np.ndarray


class _Fit(NamedTuple):
    error: float
    ridge: float
    blocks: tuple[Block, ...]


class _Equations:
    """The normal equations of any blocks with a constant, for each fold. The features' errors count as misfit.

    The `rows` come fold after fold, with a new one at each of the `cuts`. Features are brought to unit spread.
    """

    def __init__(
        self, columns: Mapping[Block, Columns], target: np.ndarray, rows: np.ndarray, cuts: np.ndarray
    ) -> None:
        self.means: dict[Block, np.ndarray] = {}
        self.spreads: dict[Block, np.ndarray] = {}
        self._count = len(rows)
        # By block and fold, the rows of values and then those of errors.
        self._folds: dict[Block | str, list[np.ndarray]] = {}
        for block, own in columns.items():
            values, errors = (some[rows].astype(float) for some in own)
            spreads = np.sqrt(values.var(0) + np.square(errors).mean(0))
            self.means[block] = values.mean(0)
            self.spreads[block] = np.where(spreads > _ROUNDING * np.abs(values).max(), spreads, np.inf)
            self._folds[block] = _by_fold(values - self.means[block], errors, cuts, self.spreads[block])
        for name, values in ((_ONES, np.ones_like(target)), (_TARGET, target)):
            self._folds[name] = _by_fold(values[:, None], np.zeros((len(rows), 1)), cuts, np.ones(1))
        self._products = functools.lru_cache(_KEPT_PRODUCTS)(self._product)

    def solution(self, fit: _Fit) -> dict[Block, np.ndarray]:
        """The weights of each block's own features, from all the rows. The constant is zero, as all are centred."""
        weights = self._solved(self._matrices(fit.blocks).sum(0), fit.ridge)
        parts = np.split(weights, np.cumsum([len(self.means[block]) for block in fit.blocks]))
        return {block: own / self.spreads[block] for block, own in zip(fit.blocks, parts, strict=False)}

    def best_fit(self, blocks: Collection[Block], ridges: Sequence[float]) -> _Fit:
        """The ridge with the least error on each fold, of the weights that the other folds give."""
        ordered = tuple(sorted(blocks))
        folds = self._matrices(ordered)
        whole = folds.sum(0)
        fits = []
        for ridge in ridges:
            combinations = [np.append(self._solved(whole - own, ridge), -1) for own in folds]
            squares = sum(weights @ own @ weights for weights, own in zip(combinations, folds, strict=True))
            fits.append(_Fit(math.sqrt(max(squares, 0) / self._count), ridge, ordered))
        return min(fits)

    def _matrices(self, blocks: Sequence[Block]) -> np.ndarray:
        """For each fold, the products of the blocks' features, the constant and the target with each other."""
        names = [*blocks, _ONES, _TARGET]
        upper = {pair: self._products(*pair) for pair in itertools.combinations_with_replacement(names, 2)}
        return np.block(
            [[upper[a, b] if (a, b) in upper else upper[b, a].swapaxes(1, 2) for b in names] for a in names]
        )

    def _product(self, first: Block | str, second: Block | str) -> np.ndarray:
        return np.stack([one.T @ other for one, other in zip(self._folds[first], self._folds[second], strict=True)])

    def _solved(self, matrix: np.ndarray, ridge: float) -> np.ndarray:
        gram = matrix[:-1, :-1].copy()
        gram[np.diag_indices(len(gram) - 1)] += ridge * self._count
        return cho_solve(cho_factor(gram.T, overwrite_a=True, check_finite=False), matrix[:-1, -1], check_finite=False)


def _by_fold(values: np.ndarray, errors: np.ndarray, cuts: np.ndarray, spreads: np.ndarray) -> list[np.ndarray]:
    return [np.vstack(pair) / spreads for pair in zip(np.split(values, cuts), np.split(errors, cuts), strict=True)]


def regress(target: np.ndarray, folds: np.ndarray, columns: Mapping[Block, Columns]) -> Regression:
    """Fit a quantity (row,), which is NaN where it is missing. Rows of one number in `folds` are held out together."""
    rows = np.flatnonzero(np.isfinite(target))
    rows = rows[np.argsort(folds[rows], kind="stable")]
    known = target[rows].astype(float)
    mean, spread = float(known.mean()), float(known.std())
    cuts = np.flatnonzero(np.diff(folds[rows])) + 1
    if not spread or not cuts.size:
        return Regression([_CONSTANT], [1.0], [0.0], mean, spread, float(spread > 0))
    equations = _Equations(columns, (known - mean) / spread, rows, cuts)
    fits = _good_fits(equations, list(columns))
    weights: dict[Block, np.ndarray] = {}
    for fit in fits:
        for block, own in equations.solution(fit).items():
            weights[block] = weights.get(block, 0) + spread * own / len(fits)
    means = np.concatenate([equations.means[block] for block in weights])
    return Regression(
        list(weights), means.tolist(), np.concatenate([*weights.values()]).tolist(), mean, spread, fits[0].error
    )


def _good_fits(equations: _Equations, blocks: Sequence[Block]) -> list[_Fit]:
    """Some choices of blocks, the best first. With few trajectories the best is partly luck, so they are averaged."""
    tried = functools.cache(partial(equations.best_fit, ridges=_FEW_RIDGES))

    def grown(fit: _Fit) -> _Fit:
        if len(fit.blocks) == _MOST_BLOCKS or fit.error <= _GOOD_ENOUGH:
            return fit
        # One bad point of a forecast moves an extreme, so those must not serve as small corrections.
        further = min(tried(frozenset({*fit.blocks, block})) for block in blocks if block.local != "extremes")
        return grown(further) if further.error < _LEAST_GAIN * fit.error else fit

    starts = sorted(tried(frozenset({block})) for block in blocks)[:_STARTS]
    fits = sorted({equations.best_fit(grown(start).blocks, _RIDGES) for start in starts})
    constant = tried(frozenset({_CONSTANT}))
    if fits[0].error > _LEAST_GAIN * constant.error:
        return [constant]
    return [fit for fit in fits if fit.error <= _NEARLY_AS_GOOD * fits[0].error]

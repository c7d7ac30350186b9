"""Even and odd symmetry, which halves or quarters a transform along a line.

Where each function of a table is even or odd under a mirror, the even ones need only the sums of mirrored points, and
the odd ones their differences. Sines and cosines have a second such symmetry, the shift by half the line.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_FEWEST_COEFFICIENTS = 16  # below it, the sums and differences cost what they save
_MOST_POINTS = 2048  # a folded line must stay in cache
_ROUNDING = 2e-7


class Folding(NamedTuple):
    """A table cut down to one point of each orbit, with the indices that a kernel needs to use it.

    An orbit is the points that the symmetries take into each other. With one fold, each point is its own.
    """

    table: Tensor  # (orbit, coefficient): at each orbit's first member, with the coefficients in `order`
    folds: int
    orbits: int
    members: Tensor  # (orbit, fold)
    order: Tensor  # (coefficient,): by their parities
    bounds: Tensor  # (fold + 1,): where each parity starts in that order
    shares: Tensor  # (orbit,): one over how often each member is listed


def fold(table: Tensor) -> Folding:
    """Find the symmetries of a table (point, coefficient), and fold it by them."""
    values = table.detach().numpy()
    length, count = values.shape
    points = np.arange(length)
    members = points[:, None]
    parities = np.zeros(count, np.int64)
    mirrors = [points[::-1], -points % length, *([(points + length // 2) % length] if length % 2 == 0 else [])]
    tolerance = _ROUNDING * np.abs(values).max(0)
    for mirror in mirrors if count >= _FEWEST_COEFFICIENTS and length <= _MOST_POINTS else ():
        even, odd = (np.abs(values[mirror] - sign * values).max(0) <= tolerance for sign in (1, -1))
        commutes = (mirror[members] == members[mirror]).all()
        if (even | odd).all() and commutes and members.shape[1] < 4:
            parities += members.shape[1] * ~even
            members = np.hstack([members, mirror[members]])
    members = members[members.min(1) == points]
    order = np.argsort(parities, kind="stable")
    bounds = np.searchsorted(parities[order], np.arange(members.shape[1] + 1))
    shares = (1 / (members == members[:, :1]).sum(1)).astype(np.float32)
    arrays = (values[np.ix_(members[:, 0], order)], members, order, bounds, shares)
    folded_table, *indices = (torch.from_numpy(np.ascontiguousarray(array)) for array in arrays)
    return Folding(folded_table, members.shape[1], len(members), *indices)

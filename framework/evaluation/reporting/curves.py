"""The curves of a training log, in memory that does not grow with its length."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

_MOST_POINTS = 128


class Curve:
    """The means of a value over bins of steps. The bins double in length whenever there are too many."""

    def __init__(self) -> None:
        self._sums: list[list[float]] = []  # of each bin: its count, its steps and its values
        self._length = 1

    def add(self, step: int, value: float | None) -> None:
        """Take the next value. None, for one that was not finite, leaves a gap."""
        if len(self._sums) == _MOST_POINTS and self._sums[-1][0] == self._length:
            self._sums = np.reshape(self._sums, (-1, 2, 3)).sum(1).tolist()
            self._length *= 2
        if not self._sums or self._sums[-1][0] == self._length:
            self._sums.append([0, 0, 0])
        last = self._sums[-1]
        last[0] += 1
        last[1] += step
        last[2] += math.nan if value is None else value

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean step and the mean value of each bin."""
        counts, steps, values = np.transpose(self._sums)
        return steps / counts, values / counts


Curves = Mapping[str, Mapping[str, Curve]]  # by the log's key, and then by family


def curves_of(records: Iterable[Mapping[str, Any]]) -> Curves:
    """Each family's training loss and validation error."""
    curves: dict[str, defaultdict[str, Curve]] = {
        key: defaultdict(Curve) for key in ("family_loss", "family_val_vrmse")
    }
    for record in records:
        for key, by_family in curves.items():
            for family, value in record.get(key, {}).items():
                by_family[family].add(record["step"], value)
    return {key: dict(by_family) for key, by_family in curves.items()}

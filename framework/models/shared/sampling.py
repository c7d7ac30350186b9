"""Choose the points at which a long or fine history is fitted.

This is priority sampling. Each point has a fixed random number, so a forecast can be repeated, and no wave is aliased
as it would be by a stride. A weighted sum over the sample is an unbiased estimate of that over all points.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from data_tools.seeding import random_for
from framework.bases.on_device import table_like

_TAPER = 0.2  # the share of the sample whose weights are lowered
_SHARE_OF_WALLS = 0.3  # beside one for all points, and one for those where the target is large


@dataclass(frozen=True, eq=False)
class Sampler:
    """Chooses up to `count` points, or all if that is None.

    Points with a large target are preferred, or a small front in a calm domain would be missed. So are those where
    `walls` (point,) is one, since they have terms of their own.
    """

    count: int | None
    seed: int
    walls: Tensor | None = None

    def __call__(self, target: Tensor, weights: Tensor) -> tuple[Tensor | None, Tensor]:
        """Each sample's points (batch, count), or None for all; and their weights.

        The target is (batch, field, point), and the weights are (batch, field or 1, point).
        """
        count = self.count
        if count is None or target.shape[-1] <= count:
            return None, weights
        fixed = weights.detach()
        importance = _shares(fixed) + _shares(fixed * target.detach().square())
        if self.walls is not None:
            importance = importance + _SHARE_OF_WALLS * _shares(fixed * self.walls)
        draws = table_like(importance, _uniform, target.shape[-1], self.seed).expand_as(importance)
        highest, points = (importance / draws).topk(count + 1)
        points = points[:, :count].sort().values
        reach = (importance.gather(1, points) / highest[:, count:].clamp_min(1e-30)).clamp_min(1e-30)
        return points, at_points(weights, points) * _tapered(draws.gather(1, points), reach)[:, None]


def _tapered(draws: Tensor, reach: Tensor) -> Tensor:
    """The factor on the weight of a point that was taken because its draw is below its reach. Its mean is one.

    It falls to zero as the draw nears the reach. So when rounding swaps two points, the fit does not jump.
    """
    ramp = _TAPER * reach
    mean = reach - ramp / 2 - (reach - 1).relu().square() / (2 * ramp)
    return ((reach - draws) / ramp).clamp(0, 1) / mean.where(reach - ramp < 1, 1)


def at_points(values: Tensor, points: Tensor) -> Tensor:
    """Values (batch, …, point) at each sample's own points (batch, count)."""
    index = points.view(points.shape[0], *[1] * (values.ndim - 2), -1)
    return values.gather(-1, index.expand(*values.shape[:-1], -1))


def _shares(values: Tensor) -> Tensor:
    """From (batch, field, point) to each point's share (batch, point), with all fields counting alike."""
    return (values / values.sum(-1, keepdim=True).clamp_min(1e-30)).mean(1)


def _uniform(count: int, seed: int) -> np.ndarray:
    """Random numbers above zero and up to one: NumPy's, as torch's differ between processors."""
    return 1 - random_for("points", seed).random(count, np.float32)

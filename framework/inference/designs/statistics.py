"""The statistics of a run's time series, and whether they have stopped changing."""

import math
from typing import NamedTuple

import numpy as np

from data_tools.series import dominant_frequency, mean_of

_FEWEST_FRAMES = 32  # from which anything can be judged
_STILL_TO_COME = 2  # times a change that is not dying out
_SMALL_OSCILLATION = 0.1  # of the spread in training: changes of a smaller amplitude are measured by this
_NO_OSCILLATION = 1e-4  # of that spread
_ROUNDING = 1e-5  # of the mean


class Statistics(NamedTuple):
    """Those of one time series, over the second half of a run.

    Attributes:
        mean: Over whole periods, if it oscillates.
        amplitude: Half of the difference between its highest and its lowest value.
        frequency: Of its strongest oscillation, in cycles for each unit of the data's time; NaN if it has none.
    """

    mean: float
    amplitude: float
    frequency: float


def statistics_of(values: np.ndarray, dt: float, spread: float) -> Statistics:
    """The statistics of a series (time,) that had this `spread` in training; NaN unless it is finite."""
    from scipy.interpolate import CubicSpline

    late = values[len(values) // 2 :]
    if not (len(late) and np.isfinite(late).all()):
        return Statistics(math.nan, math.nan, math.nan)
    # The peaks lie between the frames.
    finer = (
        CubicSpline(np.arange(len(late)), late)(np.linspace(0, len(late) - 1, 8 * len(late))) if len(late) > 3 else late
    )
    mean, amplitude = mean_of(late), float(np.ptp(finer)) / 2
    is_dying_out = np.ptp(late[len(late) // 2 :]) < amplitude
    oscillates = amplitude > _NO_OSCILLATION * spread + _ROUNDING * abs(mean) and not is_dying_out
    return Statistics(mean, amplitude, dominant_frequency(late) / dt if oscillates else math.nan)


def change_of(values: np.ndarray, spread: float) -> float:
    """How much the mean or the standard deviation of a series (time,) still changes over its last three quarters.

    It is a share of how much the series varies: in this run, and by its `spread` in training.
    """
    from scipy.interpolate import CubicSpline

    if len(values) < _FEWEST_FRAMES:
        return math.inf
    late = values[len(values) // 4 :]
    span, period = len(late) - 1, 1 / dominant_frequency(late)
    # Whole periods, or their means would differ by the phase alone.
    width = period * max(span / 3 // period, 1) if 2 * period <= span else span / 3
    times = np.linspace(0, span - width, 3)[:, None] + np.linspace(0, width, 4 * len(late), endpoint=False)
    parts = CubicSpline(np.arange(len(late)), late)(times)
    means, deviations = parts.mean(1), parts.std(1)
    own = deviations[-1] + 100 * _ROUNDING * abs(means[-1]) + np.finfo(float).tiny
    return max(_drift(means) / (own + spread), _drift(deviations) / (own + _SMALL_OSCILLATION * spread))


def _drift(three: np.ndarray) -> float:
    earlier, later = np.diff(three)
    goes_on = earlier * later > 0 and abs(later) > abs(earlier) / 2
    return float(np.ptp(three)) * (_STILL_TO_COME if goes_on else 1)

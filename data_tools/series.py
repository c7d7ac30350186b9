"""The mean and the dominant frequency of a time series, such as a drag. NaN marks a missing value."""

import math

import numpy as np
from numpy.typing import ArrayLike

_FEWEST_VALUES = 6
_FINER = 8  # than the bins of the FFT: the spacing of the first search
_MOST_HARMONICS = 3
_ROUNDING = 1e-6  # of the largest value: a variation below it is none
_LEAST_SHARE = 0.05  # of the variance about the trend, that the dominant wave explains


def mean_of(values: ArrayLike, times: ArrayLike | None = None) -> float:
    """The mean of a series (time,). That of a clear oscillation is over whole periods, the latest that fit."""
    values, times = _known(values, times)
    if len(values) < 2:
        return float(values[0]) if len(values) else math.nan
    frequency = dominant_frequency(values, times)
    periods = math.floor(np.ptp(times) * frequency) if frequency > 0 else 0
    if not periods or _residual(values, times, frequency, _MOST_HARMONICS) > 0.5 * _residual(values, times, 0, 0):
        return float(np.average(values, weights=np.gradient(times)))
    start = times[-1] - periods / frequency
    within = np.concatenate([[start], times[times > start]])
    samples = np.interp(within, times, values)
    return float(np.average((samples[1:] + samples[:-1]) / 2, weights=np.diff(within)))


def dominant_frequency(values: ArrayLike, times: ArrayLike | None = None) -> float:
    """The frequency of the strongest oscillation in a series (time,), in cycles for each unit of its rising `times`.

    A line, a wave and its harmonics are fitted by least squares, so it is far finer than a bin of the FFT. It is NaN
    if the series holds less than one period of any. Without `times`, the values are one unit apart.
    """
    from scipy.optimize import minimize_scalar

    values, times = _known(values, times)
    if len(values) < _FEWEST_VALUES:
        return math.nan
    about_trend = _residual(values, times, 0, 0)
    if about_trend <= len(values) * (_ROUNDING * np.abs(values).max()) ** 2:
        return math.nan
    span = float(np.ptp(times))
    nyquist = (len(times) - 1) / (2 * span)
    frequency = _peak_of_spectrum(values, times)
    below_nyquist = max(int(nyquist / (frequency + 0.5 / span)), 1)
    # The harmonics come second, or a wave of half the frequency would fit as well.
    for harmonics, reach in ((1, 0.6), (min(_MOST_HARMONICS, below_nyquist, len(values) // _FEWEST_VALUES), 0.15)):
        bounds = (max(frequency - reach / span, 0.1 / span), min(frequency + reach / span, nyquist))
        frequency = minimize_scalar(
            lambda tried, count: _residual(values, times, tried, count),
            args=(harmonics,),
            bounds=bounds,
            options={"xatol": 1e-5 / span},
        ).x
    stands_out = _residual(values, times, frequency, 1) < (1 - _LEAST_SHARE) * about_trend
    return float(frequency) if stands_out and frequency * span >= 1 else math.nan


def _known(values: ArrayLike, times: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    values = np.asarray(values, float)
    times = np.arange(len(values), dtype=float) if times is None else np.asarray(times, float)
    return values[np.isfinite(values)], times[np.isfinite(values)]


def _peak_of_spectrum(values: np.ndarray, times: np.ndarray) -> float:
    """Roughly the dominant frequency, from the FFT of the series on even times, less its trend."""
    even, step = np.linspace(times[0], times[-1], len(times), retstep=True)
    resampled = np.interp(even, times, values)
    resampled -= np.polynomial.Polynomial.fit(even, resampled, 1)(even)
    size = _FINER * len(even)
    return float(np.fft.rfftfreq(size, step)[np.abs(np.fft.rfft(resampled, size)).argmax()])


def _residual(values: np.ndarray, times: np.ndarray, frequency: float, harmonics: int) -> float:
    """The sum of squares that a line and so many harmonics of a frequency leave."""
    centred = times - times.mean()
    angles = 2 * np.pi * frequency * np.outer(centred, np.arange(1, harmonics + 1))
    terms = np.column_stack([np.ones_like(times), centred / np.ptp(times), np.cos(angles), np.sin(angles)])
    return float(np.square(values - terms @ np.linalg.lstsq(terms, values, rcond=None)[0]).sum())

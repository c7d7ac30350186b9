"""The one table of the waves along an axis, from which solvers and models build their transforms."""

import numpy as np


def wave_table(
    positions: np.ndarray,
    wavenumbers: np.ndarray,
    boundary: str = "periodic",
    unit: float = 1.0,
    factors: np.ndarray | float = 1.0,
) -> np.ndarray:
    """The waves (point, mode) with the phases `unit` × position × wavenumber, each times its complex factor.

    They are Fourier modes on a periodic axis, sines between walls of zero value, and cosines between any others.
    With i × `unit` × wavenumber as the factors, the table holds their derivatives.
    """
    phases = unit * np.outer(positions, wavenumbers) - (np.pi / 2 if boundary == "zero_value" else 0)
    waves = np.exp(1j * phases) * factors
    return waves if boundary == "periodic" else waves.real


def positions_of(size: int, is_periodic: bool) -> np.ndarray:
    """Even points on an axis of length one: from zero on if it is periodic, and else at the centres of its cells."""
    return (np.arange(size) + (0 if is_periodic else 0.5)) / size

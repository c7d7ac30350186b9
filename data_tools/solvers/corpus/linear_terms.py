"""Random linear terms with constant coefficients, as one matrix for each mode."""

import numpy as np

from data_tools.solvers.corpus.draws import Draws, log_uniform


def random_linear_part(draws: Draws, least_diffusivity: float) -> np.ndarray:
    """L of u_t = L u, (field, field, *modes). It always damps the waves that are too short for the grid."""
    box = draws.box
    linear = np.zeros((draws.fields, draws.fields, *box.wavenumber.shape), complex)
    shared = _drift(draws) if draws.happens(0.2) else 0
    too_short = -2 * ((box.wavevector / 2.8) ** 12).sum(0) - least_diffusivity * box.wavenumber**2
    is_dissipative = draws.happens(0.8)
    chances = (
        (_dissipation, 0.9 if is_dissipative else 0.0),
        (_instability, 0.15),
        (_drift, 0.12),
        (_dispersion, 0.15),
    )
    for field in range(draws.fields):
        own = [kind(draws) for kind, chance in chances if draws.happens(chance)]
        linear[field, field] = sum(own) + shared + too_short
    if draws.fields > 1 and draws.happens(0.35):
        one, other = draws.random.choice(draws.fields, 2, replace=False)
        linear[one, other], linear[other, one] = _oscillation(draws)
    return linear


def _relative(draws: Draws) -> np.ndarray:
    """Each mode's wavenumber over the equation's own."""
    return draws.box.wavenumber / draws.wavenumber


def _dissipation(draws: Draws) -> np.ndarray:
    """Diffusion, sometimes stronger along one axis, and sometimes of a fractional or a higher order."""
    box = draws.box
    stretch = abs(draws.weights(box.dimensions)) if draws.happens(0.12) else 1
    relative = np.linalg.norm(stretch * box.wavevector, axis=0) / draws.wavenumber
    order = draws.random.choice((2, 4, draws.random.uniform(0.7, 3)), p=(0.75, 0.13, 0.12))
    return -draws.rate(0.01, 0.6) * relative**order


def _instability(draws: Draws) -> np.ndarray:
    """A band of wavenumbers that grow, between shorter waves that decay and longer ones that may."""
    squared = (_relative(draws) / draws.random.uniform(0.9, 1.6)) ** 2
    return draws.rate(0.15, 0.8) * (1 - log_uniform(draws.random, 0.6, 4) * (squared - 1) ** 2)


def _drift(draws: Draws) -> np.ndarray:
    """Advection at a constant velocity, along the periodic axes."""
    return 1j * draws.rate(0.3, 2) * _along_a_direction(draws)


def _dispersion(draws: Draws) -> np.ndarray:
    """A drift whose speed depends on the wavenumber."""
    power = draws.random.choice((2, draws.random.uniform(0.5, 3)), p=(0.6, 0.4))
    return 1j * draws.rate(0.03, 0.6) * _along_a_direction(draws) * _relative(draws) ** power


def _along_a_direction(draws: Draws) -> np.ndarray:
    box = draws.box
    components = draws.weights(box.dimensions) * box.wavevector / draws.wavenumber
    return components[box.periodic_axes].sum(0)


def _oscillation(draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """How each of two fields drives the other, so that they carry waves. Their frequency rises with the wavenumber."""
    gap = draws.random.uniform(0, 1) * draws.happens(0.3)
    frequency = (_relative(draws) ** 2 + gap) ** draws.random.choice((0.25, 0.5, 1), p=(0.15, 0.55, 0.3))
    rate = draws.rate()
    if draws.happens(0.5):  # an equation of second order in time: one field is the other's rate of change
        return np.full_like(frequency, rate), -rate * frequency**2
    return rate * frequency, -rate * frequency

"""SciPy's adaptive integrator, as a truth for solvers."""

import numpy as np
from scipy import integrate


def integrated(tendency, start, times, **options):
    def flat(time, state):
        return np.ravel(tendency(time, state.reshape(start.shape)))

    span = (times[0], times[-1])
    solution = integrate.solve_ivp(
        flat, span, start.ravel().astype(float), t_eval=times, rtol=1e-8, atol=1e-10, **options
    )
    return solution.y.T.reshape(-1, *start.shape)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)

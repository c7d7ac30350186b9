"""The integrator and the calculus, against closed forms."""

import cmath
import math

import numpy as np
import pytest
import torch

from framework.bases.calculus import all_modes, calculus_for, length_unit
from framework.models.continuous.integrator import Etdrk, Symbol, phi_functions
from opmix import Axis, Grid


@pytest.mark.parametrize("z", [0.0, 1e-4, -0.5 + 0.7j, 0.999j, -1.001, 3j, -30 + 200j, -1e5])
def test_phi_functions_are_their_integrals(z):
    found = phi_functions(Symbol(torch.tensor(complex(z).real), torch.tensor(complex(z).imag)), 3)
    for k, phi in enumerate(found):
        if abs(z) < 5:
            closed = sum(z**n / math.factorial(n + k) for n in range(60))
        else:
            closed = (cmath.exp(z) - sum(z**n / math.factorial(n) for n in range(k))) / z**k
        assert complex(phi.real, phi.imaginary) == pytest.approx(closed, rel=2e-5, abs=1e-12)


@pytest.mark.parametrize("order", [2, 4])
def test_the_error_falls_with_the_order(order):
    """u' = −3u + u², from 1, is a logistic equation."""
    errors = []
    for count in (16, 32):
        step = Etdrk(Symbol(torch.tensor(-3.0, dtype=torch.float64)), 1 / count, order, None)
        state = torch.tensor(1.0, dtype=torch.float64)
        for _ in range(count):
            state = step(state, lambda u, _: u * u)
        errors.append(abs(state - 3 / (1 + 2 * math.exp(3))))
    assert math.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.2)


def test_derivatives_are_exact_along_every_kind_of_axis():
    grid = Grid((Axis("x", 9, 2.0, "zero_flux"), Axis("y", 8, 1.0, "zero_value"), Axis("z", 6, 3.0)))
    chosen = all_modes(grid)
    calculus = calculus_for(grid, grid, type(chosen)(chosen.modes, chosen.modes, (False, True, False)), torch.zeros(1))
    x, y, z = grid.points()
    parts = [np.cos(np.pi * x), np.sin(3 * np.pi * y), np.sin(4 * np.pi * z / 3 + 1)]
    slopes = [
        -np.pi * np.sin(np.pi * x),
        3 * np.pi * np.cos(3 * np.pi * y),
        4 * np.pi / 3 * np.cos(4 * np.pi * z / 3 + 1),
    ]
    coefficients = calculus.analyse(torch.tensor(np.prod(parts, 0), dtype=torch.float32))
    for axis, slope in enumerate(slopes):
        expected = slope * np.prod(parts[:axis] + parts[axis + 1 :], 0)
        assert calculus.at_points(coefficients, axis).numpy() / length_unit(grid) == pytest.approx(expected, abs=2e-5)
    noise = torch.randn(grid.shape)
    assert calculus.synthesise(calculus.analyse(noise)).numpy() == pytest.approx(noise.numpy(), abs=1e-5)

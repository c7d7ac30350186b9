"""One frame's step of du/dt = rate(u), with time counted in frames."""

from collections.abc import Callable

from torch import Tensor

Rate = Callable[[Tensor], Tensor]


def euler(rate: Rate, u: Tensor) -> Tensor:
    """The first-order step: one call of `rate`."""
    return u + rate(u)


def midpoint(rate: Rate, u: Tensor) -> Tensor:
    """The second-order step: two calls of `rate`."""
    return u + rate(u + rate(u) / 2)


def rk4(rate: Rate, u: Tensor) -> Tensor:
    """The classical fourth-order Runge-Kutta step: four calls of `rate`."""
    k1 = rate(u)
    k2 = rate(u + k1 / 2)
    k3 = rate(u + k2 / 2)
    return u + (k1 + 2 * (k2 + k3) + rate(u + k3)) / 6


INTEGRATORS = {"euler": euler, "midpoint": midpoint, "rk4": rk4}

"""The numerical methods that solvers share: time steppers, Fourier modes on a torus, and finite volumes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Step = Callable[[Tensor], Tensor]
GHOSTS = 2  # cells that `outflow` needs beyond each end
# From the values on one side of each face: the conserved quantities, their flux, and the speed of the fastest wave.
Physics = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]


def runge_kutta(tendency: Step, dt: float, decay_rate: Tensor | None = None) -> Step:
    """An RK4 step of du/dt = tendency(u) − decay_rate · u, with an integrating factor that makes the decay exact."""
    half: Tensor | float = 1.0 if decay_rate is None else torch.exp(-decay_rate * dt / 2)

    def step(state: Tensor) -> Tensor:
        midway = half * state
        k1 = half * tendency(state)
        k2 = tendency(midway.add(k1, alpha=dt / 2))
        k3 = tendency(midway.add(k2, alpha=dt / 2))
        k4 = tendency(half * midway.add(k3, alpha=dt))
        return (half * midway.add(k1, alpha=dt / 6).add(k2 + k3, alpha=dt / 3)).add(k4, alpha=dt / 6)

    return step


def heun(euler: Step) -> Step:
    """Heun's second-order step, made of two Euler steps. It keeps any bounds that those keep."""
    return lambda state: (state + euler(euler(state))) / 2


def record(state: Tensor, step: Step, frames: int, substeps: int, observe: Step = torch.clone) -> Tensor:
    """What `observe` sees at the start, and after every `substeps` steps: (batch, frames, ...)."""
    seen = [observe(state)]
    for _ in range(frames - 1):
        for _ in range(substeps):
            state = step(state)
        seen.append(observe(state))
    return torch.stack(seen, dim=1)


class Torus:
    """The pseudo-spectral method on a periodic line or square, from the values `start` (batch, field, *space).

    Attributes:
        wavevector: Each mode's wavenumber along each axis, (axis, *modes), laid out like the output of `spectrum`.
        squared_wavenumber: Its squared length, (*modes).
    """

    def __init__(self, start: Tensor, length: float) -> None:
        self._start = start
        self._shape = start.shape[2:]
        self._size = size = start.shape[-1]
        self._spacing = length / size
        lines = [*[torch.fft.fftfreq(size, 1 / size)] * (len(self._shape) - 1), torch.fft.rfftfreq(size, 1 / size)]
        numbers = torch.stack(torch.meshgrid(*lines, indexing="ij")).round().to(start.device)
        self._mode = numbers.abs().amax(0)
        self.wavevector = (2 * math.pi / length * numbers).to(start)
        self.squared_wavenumber = self.wavevector.square().sum(0)

    def spectrum(self, values: Tensor) -> Tensor:
        """The Fourier transform of (…, *space)."""
        return torch.fft.rfftn(values, self._shape)

    def values(self, spectrum: Tensor) -> Tensor:
        """The inverse of `spectrum`."""
        return torch.fft.irfftn(spectrum, self._shape)

    def subgrid_viscosity(self, speed: float) -> Tensor:
        """A viscosity for each mode, which drains what is too fine for the grid.

        It is zero on the lower half of the dealiased modes, and then rises to speed × spacing.
        """
        return speed * self._spacing * (6 * self._mode / self._size - 1).clamp(0, 1)

    def integrate(
        self, decay_rate: Tensor, tendency: Step, *, dt: float, frames: int, substeps: int, stride: int
    ) -> Tensor:
        """The frames of û_t = tendency(û) − decay_rate û at every `stride`-th point, with the two-thirds rule."""
        start = self.spectrum(self._start)
        dealiased = (3 * self._mode < self._size).to(start)
        step = runge_kutta(lambda spectrum: tendency(spectrum) * dealiased, dt / substeps, decay_rate)
        kept: Any = (..., *[slice(None, None, stride)] * len(self._shape))
        return record(start * dealiased, step, frames, substeps, lambda spectrum: self.values(spectrum)[kept].clone())


def pad_periodic(values: Tensor, dim: int) -> Tensor:
    """Add GHOSTS cells at each end of an axis, copied from its other end."""
    return torch.cat([values.narrow(dim, -GHOSTS, GHOSTS), values, values.narrow(dim, 0, GHOSTS)], dim)


def outflow(padded: Tensor, dim: int, physics: Physics) -> Tensor:
    """The net Rusanov flux out of each cell along one axis, from van Leer's limited slopes."""
    size = padded.shape[dim] - 2 * GHOSTS
    jumps = padded.diff(dim=dim)
    before, after = jumps.narrow(dim, 0, size + 2), jumps.narrow(dim, 1, size + 2)
    half_slope = (before * after).clamp_min(0) / (before + after).abs().clamp_min(1e-20).copysign(after)
    centre = padded.narrow(dim, 1, size + 2)
    left, left_flux, left_speed = physics((centre + half_slope).narrow(dim, 0, size + 1))
    right, right_flux, right_speed = physics((centre - half_slope).narrow(dim, 1, size + 1))
    return (left_flux + right_flux - torch.maximum(left_speed, right_speed) * (right - left)).diff(dim=dim) / 2

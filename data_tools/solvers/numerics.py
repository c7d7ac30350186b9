"""The numerical methods that solvers share: time steppers, Fourier modes on a torus, and finite volumes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[Tensor], Tensor]
GHOSTS = 2  # cells that `outflow` needs beyond each end
# From the values on one side of each face: the conserved quantities, their flux, and the speed of the fastest wave.
Physics = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]


def runge_kutta(tendency: Step, dt: float, decay_rate: Tensor | None = None) -> Step:
    """A fourth-order step of du/dt = tendency(u) − decay_rate · u, whose decay is integrated exactly."""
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


def record(state: Tensor, step: Step, *, frames: int, substeps: int, observe: Step) -> Tensor:
    """What `observe` sees at the start, and after every `substeps` steps: (batch, frames, ...)."""
    seen = [observe(state)]
    for _ in range(frames - 1):
        for _ in range(substeps):
            state = step(state)
        seen.append(observe(state))
    return torch.stack(seen, dim=1)


class Torus:
    """The wavenumbers, derivatives and dealiasing mask of a periodic square, laid out like the output of rfft2."""

    def __init__(self, size: int, length: float, device: torch.device) -> None:
        self.size = size
        self.spacing = length / size
        along_x = torch.fft.fftfreq(size, 1 / size, device=device).round()[:, None]
        along_y = torch.fft.rfftfreq(size, 1 / size, device=device).round()[None, :]
        self.mode = torch.maximum(along_x.abs(), along_y)
        self.dealiased = (3 * self.mode < size).float()
        wavenumbers = 2 * math.pi / length * torch.stack(torch.broadcast_tensors(along_x, along_y))
        self.gradient = 1j * wavenumbers  # (2, x, y)
        self.squared_wavenumber = wavenumbers.square().sum(0)

    def subgrid_viscosity(self, speed: float) -> Tensor:
        """A viscosity for each mode, which drains what is too fine for the grid.

        It is zero on the lower half of the dealiased modes, and then rises to speed × spacing.
        """
        return speed * self.spacing * (6 * self.mode / self.size - 1).clamp(0, 1)

    def to_grid(self, spectrum: Tensor) -> Tensor:
        """The values (…, x, y) of a spectrum from rfft2."""
        return torch.fft.irfft2(spectrum, s=(self.size, self.size))

    def sampler(self, stride: int) -> Callable[[Tensor], Tensor]:
        """A function from a spectrum to its values at every `stride`-th point of the grid."""
        return lambda spectrum: self.to_grid(spectrum)[..., ::stride, ::stride].clone()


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

"""Time steppers that the solvers share."""

from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[Tensor], Tensor]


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

"""The experts that move the last frame along an estimated flow, as radar nowcasting does."""

from collections.abc import Iterator

import torch
from torch import Tensor

from framework.models.problem import Problem
from framework.models.zero_shot.fading import kriged
from framework.models.zero_shot.history import History
from framework.models.zero_shot.lattice import Lattice
from framework.models.zero_shot.optical_flow import feature_velocities, steady_flow

_TRACKED_FRAMES = 5
_STEADY_FRAMES = 10
_STACK = 6
KRIG = 1
BETA = None
SRC = 0


def applies(problem: Problem) -> bool:
    """Whether there are two frames, on a grid of one to three axes or on a sphere."""
    return problem.view.window >= 2 and 1 <= len(Lattice.of(problem.domain).shape) <= 3


def transport(problem: Problem) -> Iterator[Tensor]:
    """Move each feature on at its own velocity, as the fronts and fans of a Riemann problem move."""
    history, lattice = History.of(problem, _TRACKED_FRAMES), Lattice.of(problem.domain)
    values = history.values
    velocity, sureness = feature_velocities(values.detach(), history.weights, lattice)
    points = lattice.points(values)
    origins = [points - lag * velocity for lag in range(1, values.shape[1])]
    frames = _along_paths(values, origins, history.weights, lattice)
    shift = torch.zeros_like(velocity)
    carried = torch.cat([velocity, sureness], 1)
    flow = velocity
    for lead, frame in enumerate(frames, 1):
        if not KRIG:
            frame = values[:, -1]
        step = flow
        for _ in range(2):
            step = lattice.at(flow, points - step)
        shift = lattice.at(shift, points - step) + step
        flow = lattice.at(velocity, points - shift)
        yield history.frame(lattice.at(lattice.refined(frame), points - shift))


def advection(problem: Problem) -> Iterator[Tensor]:
    """Carry the departure from a steady pattern along a steady flow."""
    history, lattice = History.of(problem, _STEADY_FRAMES), Lattice.of(problem.domain)
    values, weights = history.values, history.weights
    mean = values.mean(1, keepdim=True)
    flow = steady_flow([values - mean, values, values.diff(dim=1)][SRC].detach(), weights, lattice)
    points = lattice.points(values)
    given = values.detach()
    moved = lattice.at(lattice.refined(given.flatten(1, 2)), points - flow).view_as(given)
    axes = (1, *lattice.axes)
    trust = weights * lattice.inside(points - flow)[:, None]
    missed, standing = given[:, 1:] - moved[:, :-1], (given - moved).mean(1, keepdim=True)
    share = (missed * standing * trust).sum(axes, keepdim=True) / (standing**2 * trust * missed.shape[1]).sum(
        axes, keepdim=True
    ).clamp_min(1e-20)
    pattern = mean * (share.clamp(0, 1) if BETA is None else BETA)
    paths = _paths(flow, lattice)
    origins = [next(paths) for _ in range(min(values.shape[1], _STACK) - 1)]
    frames = _along_paths((values - pattern)[:, -_STACK:], origins, weights, lattice)
    for frame, origin in zip(frames, _paths(flow, lattice)):
        frame = pattern[:, 0] + lattice.at(lattice.refined(frame), origin)
        yield history.frame(mean[:, 0].lerp(frame, lattice.inside(origin)))


def _paths(flow, lattice):
    origin = lattice.points(flow) - flow
    while True:
        yield origin
        origin = origin - lattice.at(flow, origin)


def _along_paths(values, origins, weights, lattice):
    stack = [values[:, -1]]
    for lag, origin in enumerate(origins, 1):
        inside = lattice.inside(origin)
        stack.append(stack[-1].lerp(lattice.at(lattice.refined(values[:, -1 - lag]), origin), inside))
        weights = weights * inside[:, None].clamp_min(1e-3)
    return kriged(lattice.bands(torch.stack(stack[::-1], 1)), weights)

"""Estimate the velocity with which the patterns of some frames move, by Lucas and Kanade's method at several scales."""

import torch
from torch import Tensor

from framework.models.zero_shot.lattice import Lattice

_COARSEST = 3
_WARPS = 2
_PRIOR = 0.05
_PRIOR_FALL = 0.5
_DOUBT = 1.0
_FAINT = 1e-3
_LAGS = (2, 4, 4)
_WINDOW = 1
_SPRIOR = 0.05
_SFAINT = 0.1


def steady_flow(frames: Tensor, weights: Tensor, lattice: Lattice) -> Tensor:
    """(batch, axis, *space): from where each point's value came, in each step of frames (batch, time, field, *space)."""
    flow = frames.new_zeros(len(frames), len(lattice.shape), *lattice.shape)
    points = lattice.points(frames)
    cascade = lattice.cascade(frames)[: _COARSEST + 1]
    for level in reversed(range(len(cascade))):
        jets = _with_slopes(cascade[level], lattice)
        earlier = jets[:, :-1].flatten(1, 3)
        for _ in range(_WARPS):
            warped = lattice.at(earlier, points - flow).view_as(jets[:, 1:])
            trust = weights * lattice.inside(points - flow)[:, None]
            flow, _ = _improved(flow, warped, jets[:, 1:], 1, trust, level, lattice, _SPRIOR, _SFAINT)
    return flow


def feature_velocities(frames: Tensor, weights: Tensor, lattice: Lattice) -> tuple[Tensor, Tensor]:
    """The velocity of what is at each point of the last frame, if it has kept that velocity; and how sure that is."""
    flow = frames.new_zeros(len(frames), len(lattice.shape), *lattice.shape)
    points = lattice.points(frames)
    cascade = lattice.cascade(frames[:, -2:])[1 : _COARSEST + 1]
    stages = [(level, smooth) for level, smooth in enumerate(cascade, 1)][::-1]
    stages += [(0, frames[:, -1 - lags :]) for lags in (1, *_LAGS)]
    for level, some in stages:
        jets = _with_slopes(some, lattice)
        lags = torch.arange(some.shape[1] - 1, 0, -1).to(frames).view(-1, 1, *[1] * len(lattice.shape))
        for _ in range(_WARPS):
            origins = points - lags * flow[:, None]
            warped = lattice.at(jets[:, :-1].flatten(2, 3).flatten(0, 1), origins.flatten(0, 1))
            trust = weights * lattice.inside(origins)
            flow, sureness = _improved(
                flow, warped.view_as(jets[:, 1:]), jets[:, -1:], lags, trust, level, lattice, _PRIOR, _FAINT
            )
    return flow, sureness


def _with_slopes(frames: Tensor, lattice: Lattice) -> Tensor:
    """(batch, time, field, 1 + axis, *space): the values, and then their slopes."""
    return torch.cat([frames.unsqueeze(3), lattice.slopes(frames)], 3)


def _improved(flow, warped, later, lags, trust, level, lattice, prior, faint):
    """One Gauss-Newton step. Each window's velocity leans on that of the next wider window, as far as it is unsure."""
    axes = tuple(lattice.axes)
    root = trust.sqrt()
    misfit = ((warped[:, :, :, 0] - later[:, :, :, 0]) * root).flatten(1, 2)
    slopes = ((warped[:, :, :, 1:] + later[:, :, :, 1:]) * (root * lags / 2).unsqueeze(3)).flatten(1, 2)
    structure = torch.stack([(slopes * along).sum(1) for along in slopes.split(1, 2)], 1)
    pull = (slopes * misfit.unsqueeze(2)).sum(1)
    contrast = structure.diagonal(dim1=1, dim2=2).sum(-1)
    noise = lattice.smoothed(contrast + _DOUBT * misfit.square().sum(1) / 4**level, 0)
    noise = (noise + faint * contrast.mean(axes, keepdim=True) + 1e-20)[:, None]
    pull = pull + (structure * flow[:, None]).sum(2)
    windows = lattice.cascade(torch.cat([structure, pull.unsqueeze(2)], 2) / noise[:, None])
    flow = _solved(windows[0].mean(axes, keepdim=True), 1e-4, 0 * flow.mean(axes, keepdim=True))
    for number in reversed(range(min(level + _WINDOW, lattice.levels), len(windows))):
        flow = _solved(windows[number], prior * _PRIOR_FALL**number, flow)
    return flow, contrast[:, None] / noise


def _solved(system: Tensor, prior: float, expected: Tensor) -> Tensor:
    """The velocity that best meets normal equations (batch, axis, axis + 1, *space) while it stays near another."""
    rows = list(system.clone().unbind(1))
    for number, row in enumerate(rows):
        row[:, number] += prior
        row[:, -1] += prior * expected[:, number]
    for number in range(len(rows)):  # Gauss and Jordan's elimination, at all points at once
        pivot = rows[number] / rows[number][:, number, None]
        rows = [pivot if other == number else row - row[:, number, None] * pivot for other, row in enumerate(rows)]
    return torch.stack([row[:, -1] for row in rows], 1)

"""Ensembles of any model: members are disturbed after every step, as much as the model was found to err."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.geometry.mesh import Mesh
from data_tools.seeding import random_for
from framework.bases.selection import area_shares_of, basis_for
from framework.inference.error_estimates import Estimator
from framework.models.calibration import Calibration
from framework.models.problem import Problem

MOST_MEMBERS = 1000
NOISE_MODES = 32
UNCALIBRATED = "The ensemble is not calibrated, since no val split was at hand. Its spread is a guess."
Key = tuple[int | str, ...]  # from which one rollout's noise is drawn


class Disturbance:
    """Disturbs the frames of a problem `with_members`. It must see each step once, in order."""

    def __init__(self, problem: Problem, calibration: Calibration, members: range, keys: Sequence[Key]) -> None:
        self.members = members
        self.calibration = calibration
        self.shares = area_shares_of(problem.domain, problem.frames)
        modes = problem.view.modes if isinstance(problem.domain, Mesh) else NOISE_MODES  # which a mesh has solved for
        self.basis = basis_for(problem.domain, modes, problem.frames)
        self._samples = len(keys)
        self._generators = [random_for("ensemble", member, *key) for member in members for key in keys]
        self._squared_changes: Tensor | float = 0.0
        self._known = 1.0 if problem.known is None else problem.known.unsqueeze(-3)

    def __call__(self, step: int, before: Tensor, frame: Tensor) -> Tensor:
        """The frame (*space, batch, field) with its members disturbed."""
        before, frame = (some.unflatten(-2, (-1, self._samples)) for some in (before, frame))
        control = frame[..., :1, :, :]
        self._squared_changes = self._squared_changes + (control - before[..., :1, :, :]).detach().square()
        change = (self._squared_changes / (step + 1)).sqrt()
        members = control + self.differences(step, control, frame[..., 1:, :, :] - control, change)
        return torch.cat([control, members], dim=-3).flatten(-3, -2)

    def differences(self, step: int, control: Tensor, grown: Tensor, change: Tensor) -> Tensor:
        """The members' differences from the control, (*space, member, sample, field), from those that have `grown`."""
        gain, noise = (
            control.new_tensor(by_lead[min(step, len(by_lead) - 1)])
            for by_lead in (self.calibration.gains, self.calibration.noises)
        )
        return gain * grown + noise * self.noise(change)

    def noise(self, change: Tensor) -> Tensor:
        """Smooth noise for each member, of the size of the control's typical `change`."""
        draws = [
            generator.standard_normal((*self.shares.shape, change.shape[-1]), np.float32)
            for generator in self._generators
        ]
        noise = torch.from_numpy(np.stack(draws, axis=-2)).to(change)
        if self.shares.ndim:
            damping = self.basis.eigenvalues.view(-1, 1, 1, 1) / change.new_tensor(self.calibration.eigenvalues)
            noise = self.basis.synthesise(self.basis.analyse(noise) * (-damping.clamp_max(20) / 2).exp())
            noise = noise / self.mean(noise.square()).sqrt()
        size = self.size(change, change.new_tensor(self.calibration.locality))
        return noise.unflatten(-2, (-1, self._samples)) * size * self._known

    def size(self, change: Tensor, locality: Tensor | float) -> Tensor:
        """The size of the noise: a blend of `change` at each point with its root mean square over space."""
        return locality * change + (1 - locality) * self.mean(change.square()).sqrt()

    def mean(self, values: Tensor) -> Tensor:
        """The mean of values (*space, …) over space, weighted by area."""
        return torch.tensordot(self.shares.to(values), values, self.shares.ndim)


class _EstimatedDisturbance(Disturbance):
    """Keeps each member as far from the control as the control's estimated error. Where that is unknown, it guesses."""

    def __init__(self, problem: Problem, estimator: Estimator, members: range, keys: Sequence[Key]) -> None:
        super().__init__(problem, Calibration.guessed(problem.frames.shape[-1]), members, keys)
        self._estimator = estimator
        # A member's error in a field has many parts, and so nearly its expected size; that in a single number has not.
        fields = problem.frames.shape[-1]
        sizes = [np.ones(fields) if self.shares.ndim else abs(one.standard_normal(fields)) for one in self._generators]
        self._sizes = torch.from_numpy(np.stack(sizes)).to(problem.frames).unflatten(0, (-1, len(keys)))
        if problem.known is not None:  # the error is a mean over the points that are forecast, and `mean` over all
            self._sizes = self._sizes * self.mean(problem.known.to(problem.frames)).sqrt()

    def differences(self, step: int, control: Tensor, grown: Tensor, change: Tensor) -> Tensor:
        """Shrink the differences that have grown too large, and add noise to the others."""
        wanted = self._sizes * self._estimator(step, control[..., 0, :, :]).error.double()
        noise = self.noise(change)
        present, added = (self.mean(some.detach().double().square()) for some in (grown, noise))
        gain = (wanted / present.sqrt()).nan_to_num(1).clamp_max(1)
        level = ((wanted.square() - present).clamp_min(0) / added).sqrt().nan_to_num(0, 0)
        is_known = wanted.isfinite()
        gain, level = gain.where(is_known, 1), level.where(is_known, self.calibration.noises[0][0])
        return gain.to(grown) * grown + level.to(noise) * noise


def ensemble_of(
    problem: Problem, members: range, keys: Sequence[Key], calibration: Calibration | None, estimator: Estimator
) -> Problem:
    """The problem `with_members`, which are spread by the family's `calibration`, or else by the estimated error."""
    if calibration:
        return with_members(problem, Disturbance(problem, calibration, members, keys))
    return with_members(problem, _EstimatedDisturbance(problem, estimator, members, keys))


def with_members(problem: Problem, disturbance: Disturbance) -> Problem:
    """The problem with its batch repeated: once for the control, and then for each member."""
    copies = 1 + len(disturbance.members)

    def repeated(values: Any) -> Any:
        if isinstance(values, Tensor):
            return torch.cat([values] * copies, dim=-2)
        return values and values.repeated(copies)  # None, or forcing that is streamed

    names = ("frames", "params", "static", "forcing", "known", "phases", "measured")
    tensors = {name: repeated(getattr(problem, name)) for name in names}
    intervals = None if problem.intervals is None else problem.intervals.repeat(1, copies)
    return replace(problem, disturb=disturbance, intervals=intervals, copies=copies, **tensors)


def require_members(members: int, setting: str) -> None:
    """Refuse a size of ensemble that is out of range."""
    if not 1 <= members <= MOST_MEMBERS:
        raise OpmixError(f"{setting}{members} is out of range. Use 1 to {MOST_MEMBERS:,}.")

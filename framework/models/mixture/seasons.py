"""What a model of dated data knows of the year and the day."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from data_tools.dates import CYCLES, cycles_in
from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from data_tools.loading.climatology import Climatology
from data_tools.trajectory import Description
from data_tools.units import months_in
from framework.bases.on_device import constant_like
from framework.models.problem import Problem
from framework.models.view import FamilyView
from framework.models.weight_roles import Channel

_MOST_MATCHED = 24  # frames
_MOST_VALUES = 2**26  # of a model's table of normals; beyond that, the year has fewer bins


def _bins_of(description: Description, cycles: Sequence[str]) -> tuple[int, int]:
    """Into how many parts a model's table divides the year and the day. Stored models have these shapes."""
    years, days = cycles_in(description.dt, description.time_units, description.calendar)
    in_day = min(max(round(1 / days), 1), 24) if "day" in cycles else 1
    months = months_in(description.dt, description.time_units)
    affordable = _MOST_VALUES // (in_day * len(description.fields) * math.prod(description.domain.shape))
    in_year = round(12 / months) if months else min(round(1 / years), 365, max(affordable, 12))
    return max(in_year, 1) if "year" in cycles else 1, in_day


class Season(NamedTuple):
    """The usual state round one step of a rollout. Fields are standardised."""

    normals: Tensor  # (frame of the window and then the next, *space, batch, field)
    drivers: Tensor  # (*space, batch, channel): the next frame's normal, and its place in each cycle
    spread: Tensor  # (field,): of an anomaly
    memory: Tensor  # (*space, 1, field): the share of an anomaly that is left a frame later
    residual_std: Tensor  # (field,): the size of the rest, in spreads


class Seasons(nn.Module):
    """A family's climatology, and how its anomalies fade. These are stored as weights, but measured and not learned."""

    def __init__(self, view: FamilyView, cycles: Sequence[str]) -> None:
        super().__init__()
        description = view.description
        self._cycles = cycles
        self._bins = _bins_of(description, cycles)
        self._step = cycles_in(description.dt, description.time_units, description.calendar).tolist()
        self.channels = [Channel("normal", "fields", name) for name in description.fields]
        self.channels += [Channel(f"{wave} of the {cycle}") for wave in ("cosine", "sine") for cycle in cycles]
        frame = (*description.domain.shape, len(description.fields))
        self.means = nn.Parameter(torch.empty(math.prod(self._bins), *frame), requires_grad=False)
        self.memory = nn.Parameter(torch.empty(frame), requires_grad=False)
        self.sizes = nn.Parameter(torch.empty(2, frame[-1]), requires_grad=False)
        self.offsets = nn.Parameter(torch.empty(2), requires_grad=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start with no seasons."""
        for weight, value in ((self.means, 0), (self.memory, 1), (self.sizes, 1), (self.offsets, 0)):
            nn.init.constant_(weight, value)

    @torch.no_grad()
    def measure(self, view: FamilyView, train: Dataset) -> None:
        """Measure the climatology, and how anomalies fade, in the training data."""
        climatology = Climatology.of(train, self._cycles)
        spread, memory, residual_std = climatology.persistence(train)
        offsets = (climatology.origin * self._bins + 0.5) % 1 - 0.5  # so that frames lie in the middle of their bins
        for means, place in zip(self.means, np.ndindex(self._bins), strict=True):
            normals = torch.from_numpy(climatology.at((place + offsets) / self._bins)).movedim(0, -1)
            means.copy_(view.fields(normals.to(view.increment)).nan_to_num())
        self.memory.copy_(torch.from_numpy(memory).movedim(0, -1))
        sizes = np.stack([spread / view.fields.std.cpu().numpy(), residual_std / np.maximum(spread, 1e-300)])
        self.sizes.copy_(torch.from_numpy(sizes).clamp_min(1e-6))
        self.offsets.copy_(torch.from_numpy(offsets))

    def forward(self, problem: Problem, step: int) -> Season:
        """The season of the frame that `step` predicts, and of the window before it."""
        if problem.domain.shape != problem.view.domain.shape:
            found = f"This model has a climatology on a {problem.view.description.domain}"
            raise OpmixError(f"{found}, and takes no other grid. Regrid the input, or train with model.cycles=[].")
        phases = self._matched_phases(problem) if problem.phases is None else problem.phases
        phases = phases + self._later(range(step + 1 - problem.view.window, step + 2), phases)[:, None]
        normals = self.means[self._bin_of(phases)].movedim(1, -2)
        angles = 2 * math.pi * torch.stack([phases[-1, :, CYCLES.index(cycle)] for cycle in self._cycles], -1)
        waves = torch.cat([angles.cos(), angles.sin()], dim=-1).expand(*normals.shape[1:-1], -1)
        drivers = torch.cat([normals[-1], waves], dim=-1)
        return Season(normals, drivers, self.sizes[0].clone(), self.memory.unsqueeze(-2).clone(), self.sizes[1].clone())

    def _later(self, frames: range, like: Tensor) -> Tensor:
        """(frame, 2): how far the phases move in so many frames."""
        return constant_like(like, [[frame * share % 1 for share in self._step] for frame in frames])

    def _bin_of(self, phases: Tensor) -> Tensor:
        in_year, in_day = (
            (phases[..., n] * self._bins[n] - self.offsets[n]).round().long() % self._bins[n] for n in (0, 1)
        )
        return in_year * self._bins[1] + in_day

    def _matched_phases(self, problem: Problem) -> Tensor:
        """For a history with no date, (batch, 2): the phases at which the climatology is most like it."""
        bins = torch.cartesian_prod(*(torch.arange(count, device=self.means.device) for count in self._bins))
        candidates = (bins + self.offsets) / constant_like(self.offsets, self._bins)
        count = min(problem.view.window, _MOST_MATCHED)
        frames = problem.frames[problem.view.window - count : problem.view.window].detach().movedim(-2, 1).flatten(2)
        means = self.means.flatten(1)
        centre = means.mean(0)
        likeness = (frames - centre) @ (means - centre).T - (means - centre).square().sum(1) / 2  # (frame, batch, bin)
        earlier = self._bin_of(candidates + self._later(range(1 - count, 1), candidates)[:, None])
        return candidates[likeness.gather(2, earlier[:, None].expand_as(likeness)).sum(0).argmax(1)]

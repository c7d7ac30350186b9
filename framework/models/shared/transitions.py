"""Steps from one frame to the next, as the terms and the experts read them.

A *token* is a field, a static field or a forcing field. The fields come first, and only they are predicted.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from framework.bases.basis import Basis
from framework.bases.on_device import constant_like
from framework.models.shared.scales import Scales

MOST_LAGS = 2
_MOST_GROWTH = 2  # of a token, over its largest value in the history, that the terms follow
_MOST_SPEEDUP = 4  # of a change, over the largest in the history
_LEAST_VARIED = 0.5  # the largest standardised value of a token that is no constant is one or more
_LEAST_CHANGED = 1e-5  # of a token's spread in a frame: less is rounding


class Signals(NamedTuple):
    """What is known of each token at the start of a step. Each is (*space, time, batch, token)."""

    state: Tensor
    estimate: Tensor  # of the change in this step; for a forcing field, the true one
    change: Tensor  # in the step before
    earlier_change: Tensor
    state_at_walls: Tensor
    walls: Tensor


@dataclass(eq=False)
class Transitions:
    """Consecutive steps of a batch: all those of its history, or the one that is being predicted.

    An *estimate* of their changes is (batch, field, point × time), in units of `scales.change`.
    """

    tokens: Tensor  # (*space, time, batch, token), standardised: `lags` frames, and then the start of each step
    driving: Tensor  # (*space, step, batch, token − field): the known changes of the tokens that are no fields
    lags: int
    scales: Scales
    basis: Basis
    is_linear: bool = False  # only linear terms are made of them, which hold beyond the history's range
    first: int = 0  # the number of the first step, counted from the first that was fitted
    partners: Tensor | None = None  # (batch, field, token): those that each field's terms read, itself first; or all
    at_walls: Tensor | None = field(init=False)  # (point × time,): one next to a wall and else zero, if there are any

    def __post_init__(self) -> None:
        # Every pass reads these. Computed on demand, they would be missing when a pass runs again for its gradient.
        self._usual_change = self.scales.change[:, : self.fields]
        limit = (_MOST_SPEEDUP * self.scales.largest_change[:, : self.fields] / self._usual_change)[..., None]
        self._bounds = -limit, limit
        self._state = self.within_reach(self.tokens[..., self.lags :, :, :])
        self._past, self._driving = self._known_changes()
        walls = self.basis.walls()
        self.at_walls = None if walls is None else walls[..., None].expand(self.driving.shape[:-2]).flatten()
        walls = constant_like(self.tokens, 0) if walls is None else walls[..., None, None, None]
        self._walls = walls.expand_as(self._state)

    @property
    def fields(self) -> int:
        """How many of the tokens are predicted."""
        return self.tokens.shape[-1] - self.driving.shape[-1]

    @property
    def size(self) -> int:
        """The points × steps × tokens of one sample."""
        return self.driving.shape[:-2].numel() * self.tokens.shape[-1]

    def no_change(self) -> Tensor:
        """The estimate of persistence."""
        return points_last(torch.zeros_like(self.tokens[..., self.lags :, :, : self.fields]))

    def bounded(self, estimate: Tensor) -> Tensor:
        """The estimate, with no change far larger than any in the history."""
        return estimate.clamp(*self._bounds)

    def within_reach(self, tokens: Tensor) -> Tensor:
        """Standardised tokens (…, batch, token), with no value far larger than any in the history."""
        limit = _MOST_GROWTH * self.scales.largest_value
        if self.is_linear:  # linear terms follow any value, unless the history shows nothing of a token's effect
            limit = limit.masked_fill(self.scales.largest_value > _LEAST_VARIED, torch.inf)
        return tokens.clamp(-limit, limit)

    def times(self) -> Tensor:
        """The number of each step, (point × time,)."""
        *space, steps = self.driving.shape[:-2]
        numbers = torch.arange(self.first, self.first + steps, device=self.tokens.device, dtype=self.tokens.dtype)
        return numbers.expand(*space, steps).flatten()

    def drive(self) -> Tensor:
        """(batch,): the largest value that any forcing reaches, over its largest in the history; and at least one."""
        ends = self.within_reach(self.tokens[..., self.lags :, :, :] + functional.pad(self.driving, (self.fields, 0)))
        shares = (ends.abs().flatten(0, -3).amax(0) / self.scales.largest_value.clamp_min(1))[:, self.fields :]
        return functional.pad(shares, (0, 1), value=1).amax(-1)

    def changes(self, estimate: Tensor) -> Tensor:
        """An estimate as (*space, step, batch, field), in units of `scales.spread`."""
        shape = (*self.driving.shape[:-1], self.fields)
        return estimate.movedim(-1, 0).reshape(shape) * self._usual_change

    def signals(self, estimate: Tensor) -> Signals:
        """The signals of each step."""
        coming = self.changes(estimate)
        if self.driving.shape[-1]:
            coming = torch.cat([coming, self._driving], dim=-1)
        at_walls = self._walls if self.at_walls is None else self._walls * self._state.add(coming, alpha=0.5)
        return Signals(self._state, coming, self._past[0], self._past[1], at_walls, self._walls)

    def _known_changes(self) -> tuple[list[Tensor], Tensor]:
        """The changes before each step, newest first, and the `driving`. A short history repeats its oldest change."""
        changes = self.tokens.diff(dim=-3)
        driving = self.driving
        if self.is_linear:  # the history does not show the effect of a change in a token that has never changed
            has_changed = self.scales.change > _LEAST_CHANGED
            changes, driving = changes * has_changed, driving * has_changed[:, self.fields :]
        else:  # a field that is forecast by linear terms may change far more quickly than `bounded` allows
            is_field = constant_like(changes, [n < self.fields for n in range(changes.shape[-1])], torch.bool)
            limit = (2 * _MOST_SPEEDUP * self.scales.largest_change).where(is_field, torch.inf)
            changes = changes.clamp(-limit, limit)
        past = [changes.narrow(-3, self.lags - ago, self._state.shape[-3]) for ago in range(1, self.lags + 1)]
        past += [past[-1] if past else torch.zeros_like(self._state)] * (MOST_LAGS - self.lags)
        return past, driving


def points_last(values: Tensor) -> Tensor:
    """From (*space, time, batch, field) to (batch, field, point × time)."""
    return values.flatten(0, -3).permute(1, 2, 0)

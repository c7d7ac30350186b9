"""Values for the gaps in frames. A model may read them, but nothing is fitted to them or scored against them.

Frames are standardised, and (time, *space, batch, channel).
"""

import itertools
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from data_tools.geometry.domain import Domain, Sphere
from framework.bases.selection import area_shares_of, basis_for
from framework.bases.tracing import can_read_values, may_hold
from framework.bases.uneven import taken_as_even

_LEAST_OVERLAP = 0.25  # of the values that were measured after the first frame
Advance = Callable[[Tensor], Tensor]  # forecasts each frame but the first from the one before it, in float64
_BANDS = 16
_WORTH_A_ROUND = 0.3  # in the logarithm of the power, on average over the bands
_MOST_STEPS = 30  # of conjugate gradients in a round
_TOLERANCE = 0.03
_LEAST_POWER = 0.01  # of the defects' mean power in a mode: it bounds the weights, and so the condition number
_ROUNDING = 1e-7  # of float32
_EXACT = 3e-6  # of a channel's spread: defects for which no further round is taken
_PROBE = 1e-5  # of a channel's spread: the step of a finite difference
_MOST_SPHERE_DEGREES = 128
_MOST_SMOOTHING_STEPS = 60
_SMOOTHING_TOLERANCE = 1e-4


def nearest_in_time(frames: Tensor) -> Tensor:
    """Fill each gap with the last value before it, or else with the first after it. A point with none stays NaN."""
    filled = list(frames)
    numbers = range(len(frames))
    for source, index in (*itertools.pairwise(numbers), *itertools.pairwise(reversed(numbers))):
        filled[index] = filled[source].where(filled[index].isnan(), filled[index])
    return torch.stack(filled)


def or_training_mean(frames: Tensor) -> Tensor:
    """Fill each gap with zero, which is the mean of the training data."""
    return frames.masked_fill(frames.isnan(), 0) if frames.shape[-1] else frames


def first_guess(frames: Tensor) -> Tensor:
    """Fill each gap with the nearest value in time, or else with the mean of that channel in that sample."""
    nearest = nearest_in_time(frames)
    is_known = ~nearest[0].isnan()
    total, count = (
        some.reshape(-1, *some.shape[-2:]).sum(0) for some in (or_training_mean(nearest[0]), is_known.to(frames))
    )
    return nearest.where(is_known, total / count.clamp_min(1))


def interpolated(frames: Tensor, domain: Domain) -> Tensor:
    """Fill the gaps from the values round them, whatever their units. A traced graph has only the `first_guess`."""
    if not frames.shape[-1]:
        return frames
    if not can_read_values():
        return first_guess(frames)
    measured = ~frames.isnan()
    if not may_hold(~measured):
        return frames
    never = ~measured.any(0) & measured.flatten(0, -3).any(0)  # in a channel that has some value
    return estimated(smoothest(first_guess(frames), never, domain, order=2), measured, domain)


def measured_changes(measured: Tensor) -> Tensor:
    """From a mask (time, *space, batch, channel) of measured values, that of the changes between its frames.

    A change counts if both its ends were measured. Where few are, as when every other frame is lost, it counts if it
    ends on a measured value.
    """
    both = measured[1:] & measured[:-1]
    overlap, ends = (mask.flatten(0, -3).sum(0) for mask in (both, measured[1:]))
    return both | (measured[1:] & (overlap < _LEAST_OVERLAP * ends))


def estimated(
    frames: Tensor, measured: Tensor, domain: Domain, advance: Advance | None = None, rounds: int = 6
) -> Tensor:
    """The frames with estimates where they are not `measured`, and where they hold a finite first guess.

    This is weak-constraint 4D-Var. The missing values minimise the squares of the frames and of their *defects*, each
    band of wavenumbers over the power that it has in that sample. So a gap adds no waves that the data lack, and the
    frames follow the equation, `advance`, as closely as their measured values do. With no equation the defects are
    differences in time, and the result is kriging.

    Each of up to `rounds` measures the bands' power again, and takes one Gauss-Newton step. Each sample is estimated
    alone. Gradients pass through the measured values, and not through the estimates.
    """
    # Its many small backward passes stay in this thread, and are not handed to a device's.
    with torch.inference_mode(False), torch.no_grad(), torch.autograd.set_multithreading_enabled(False):
        guess = frames.detach().to(torch.float64, copy=True)
        # A channel with no value at all has no scale to go by.
        is_free = ~measured & measured.flatten(0, -3).any(0)
        has_values = (sum_by_sample(frame) > 0 for frame in measured)
        is_given = torch.stack(list(has_values)).view(len(frames), *[1] * len(domain.shape), -1, 1)
        is_past_end = is_given.flip(0).cumsum(0).flip(0) == 0
        # An equation need not run backwards, and it reaches the frames after the last measured one exactly.
        is_used = (is_given.cumsum(0) > 0) & ~is_past_end if advance else torch.ones_like(is_given)
        is_free = is_free & is_used
        analysis = _Analysis(guess, is_free, is_used, domain, advance)
        is_open = sum_by_sample(is_free) > 0
        left = analysis.log_power(guess)
        for _ in range(rounds):
            if not may_hold(is_open):
                break
            guess = analysis.improved(guess, is_open)
            before, left = left, analysis.log_power(guess)
            is_open = is_open & ((before - left).amax((0, 2)) > _WORTH_A_ROUND)[:, None]
        if advance:
            for _ in range(int(is_past_end[1:].sum(0).max())):
                guess = torch.cat([guess[:1], advance(guess[:-1])]).where(is_past_end, guess)
    return frames.where(measured, guess.to(frames))


class _Analysis:
    """The least-squares problem of one batch. Its *rows* are the frames about their mean, and their defects."""

    def __init__(
        self, guess: Tensor, is_free: Tensor, is_used: Tensor, domain: Domain, advance: Advance | None
    ) -> None:
        self._is_used = is_used[1:] & is_used[:-1]
        self._is_free = is_free
        self._advance = advance
        self._modes = Modes(domain, guess)
        self._shares = self._modes.shares
        self._points = self._shares.numel()
        self._bands = (_BANDS * self._modes.fineness - 1e-3).ceil().long()
        self._mean = guess.flatten(0, -3).mean(0)
        spread = (guess - self._mean).square().flatten(0, -3).mean(0).sqrt()
        self._spread = (spread + _ROUNDING * self._mean.abs()).clamp_min(1e-100)

    def _rows(self, frames: Tensor) -> list[Tensor]:
        """The kinds of row, in units of each channel's spread. The last is the most exact."""
        rows = [frames - self._mean]
        if self._advance:
            rows.append((frames[1:] - self._advance(frames[:-1])) * self._is_used)
        else:
            rows += [frames.diff(order, dim=0) for order in (1, 2) if len(frames) > order]
        return [row / self._spread for row in rows]

    def log_power(self, frames: Tensor) -> Tensor:
        """(kind of row, batch, channel): the mean logarithm of the power in a mode, which the rounds lower."""
        powers = (self._band_power(row)[0] * self._points for row in self._rows(frames))
        return torch.stack([(power + _EXACT**2).log().mean(0) for power in powers])

    def _band_power(self, row: Tensor) -> tuple[Tensor, Tensor]:
        """The mean power of a mode in each mode's band, (mode, batch, channel); and that outside the modes."""
        coefficients = self._modes.analyse(row)
        counts = self._modes.basis.multiplicities[:, None, None]
        power = counts * coefficients.square().sum(1).mean(1)
        total, count = (
            some.new_zeros(_BANDS + 1, *some.shape[1:]).index_add(0, self._bands, some) for some in (power, counts)
        )
        rest = (self._shares * (row - self._modes.synthesise(coefficients)).square()).flatten(0, -3).sum(0)
        return (total / count)[self._bands], rest / len(row) / self._points

    def improved(self, frames: Tensor, is_open: Tensor) -> Tensor:
        """The frames after one Gauss-Newton step, for the samples that are open and that gain by it."""
        with torch.enable_grad():
            start = frames.clone().requires_grad_()
            rows = self._rows(start)
        powers = [self._band_power(row) for row in rows]
        inside, outside = powers[-1]
        floor = _LEAST_POWER * (inside.mean(0) + outside) + _ROUNDING**2 / self._points
        # Nothing but the defects says what a frame's mean should be.
        powers[0] = powers[0][0].masked_fill(self._bands[:, None, None] == 0, torch.inf), powers[0][1]
        weightings = [
            partial(self._modes.weighted, inside=1 / (inside + floor), outside=1 / (outside + floor))
            for inside, outside in powers
        ]
        # In these units the unknowns of all channels and points weigh about the same.
        units = self._spread * (floor / self._shares.clamp_min(1e-3 / self._points)).sqrt() * (self._is_free & is_open)

        def gradient(residuals: list[Tensor]) -> Tensor:
            weighted = [weigh(residual) for weigh, residual in zip(weightings, residuals, strict=True)]
            return units * torch.autograd.grad(rows, start, weighted, retain_graph=True)[0]

        def curvature(direction: Tensor) -> Tensor:
            shift = units * direction
            step = _PROBE / (shift / self._spread).abs().flatten(0, -3).amax((0, 2)).clamp_min(1e-100)[:, None]
            moved = self._rows(frames + step * shift)
            return gradient([(after - row) / step for after, row in zip(moved, rows, strict=True)])

        def cost(trial: Tensor) -> Tensor:
            pairs = zip(weightings, self._rows(trial), strict=True)
            return torch.stack([sum_by_sample(row * weigh(row)) for weigh, row in pairs]).sum(0)

        shift = units * conjugate_gradients(curvature, -gradient(rows), _TOLERANCE, _MOST_STEPS)
        lowest = cost(frames)
        best = frames
        for share in (1.0, 0.3):  # a step of a nonlinear equation may overshoot
            trial = frames + share * shift
            is_better = (found := cost(trial)) < lowest
            best = trial.where(is_better, best)
            lowest = found.where(is_better, lowest)
        return best


class Modes:
    """A domain's modes, for frames of the type of `like`. On a mesh or a large sphere they miss some detail."""

    def __init__(self, domain: Domain, like: Tensor) -> None:
        is_large = isinstance(domain, Sphere) and domain.exact_degrees > _MOST_SPHERE_DEGREES
        # A gap is filled from its neighbours, which needs modes as fine as the points are there.
        self.basis = basis_for(taken_as_even(domain), _MOST_SPHERE_DEGREES if is_large else None, like)
        self.shares = area_shares_of(domain, like)[..., None, None]
        # Each mode's wavenumber over the highest.
        self.fineness = (self.basis.eigenvalues / self.basis.eigenvalues.max().clamp_min(1e-30)).sqrt()

    def analyse(self, frames: Tensor) -> Tensor:
        """The coefficients, (mode, part, time, batch, channel)."""
        return self.basis.analyse(frames.movedim(0, -3).flatten(-3, -2)).unflatten(-2, (len(frames), -1))

    def synthesise(self, coefficients: Tensor) -> Tensor:
        """The inverse of `analyse`."""
        columns = self.basis.synthesise(coefficients.flatten(-3, -2))
        return columns.unflatten(-2, (coefficients.shape[-3], -1)).movedim(-3, 0)

    def weighted(self, frames: Tensor, inside: Tensor, outside: Tensor | float) -> Tensor:
        """Half the gradient of a weighted mean square: by (mode, batch, channel) inside the modes, and outside them."""
        gains = (inside - outside)[:, None, None]
        return self.shares * (outside * frames + self.synthesise(gains * self.analyse(frames)))


def smoothest(frames: Tensor, missing: Tensor, domain: Domain, order: int) -> Tensor:
    """The frames with those values where they are `missing` that give their derivatives of an `order` the least square.

    What the frames hold there must be finite, and is the first guess. Gradients pass through the other values.
    """
    with torch.no_grad():
        guess = frames.double()
        modes = Modes(domain, guess)
        weights = modes.fineness[:, None, None] ** (2 * order)

        def slope(values: Tensor) -> Tensor:
            return missing * modes.weighted(values, weights, 1.0)

        level = guess.flatten(0, -3).mean(0)  # or a large offset would bend the frames at a wall that holds them at 0
        guess = guess + conjugate_gradients(slope, -slope(guess - level), _SMOOTHING_TOLERANCE, _MOST_SMOOTHING_STEPS)
    return guess.to(frames).where(missing, frames)


def sum_by_sample(values: Tensor) -> Tensor:
    """The sum over all axes but the batch, (batch, 1)."""
    return values.reshape(-1, *values.shape[-2:]).sum((0, 2))[:, None]


def conjugate_gradients(times: Callable[[Tensor], Tensor], right: Tensor, tolerance: float, most_steps: int) -> Tensor:
    """Solve `times`(x) = `right`, for a symmetric map that is not negative, until the residual falls by `tolerance`.

    Each sample is solved apart. SciPy's and torch's solvers take a batch as one problem, so its samples would mix.
    """
    solution = torch.zeros_like(right)
    residual = direction = right
    square = sum_by_sample(residual.square())
    enough = tolerance**2 * square
    for _ in range(most_steps):
        if not may_hold(is_open := square > enough):
            break
        image = times(direction)
        curvature = sum_by_sample(direction * image)
        is_open &= curvature > 0
        length = (square / curvature).where(is_open, 0)
        solution = solution + length * direction
        residual = (residual - length * image).where(is_open, 0)
        before, square = square, sum_by_sample(residual.square())
        direction = residual + (square / before).where(is_open, 0) * direction
    return solution

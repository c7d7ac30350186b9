"""Loss = prediction + invariance + frequency + diversity. The last is the model's own penalty.

The user's own terms come after them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from data_tools.geometry.domain import Domain
from data_tools.registry import users_callable
from framework.bases.on_device import constant_like
from framework.bases.selection import area_shares_of, full_spectrum
from framework.models.frames import by_sample, frames_of, ignoring_gaps
from framework.models.gaps import smoothest
from framework.models.problem import Problem
from framework.training.settings import ObjectiveSettings

TERMS = ("loss", "prediction", "invariance", "frequency", "diversity")
# In variances of the training data: keeps a relative loss bounded where the truth passes through its mean.
_SMALLEST_TRUTH = 1e-2
_GOOD_ENOUGH = 3e-3  # of the error of persistence: below it, a smaller error gains little
_ROUNDING = 1e-10  # in variances of the training data
_NOT_ARGUMENTS = ("weight", "families")


def sample_losses(
    prediction: Tensor,
    truth: Tensor,
    domain: Domain,
    std: Tensor,
    relative: bool,
    weights: Tensor | None = None,
    has_gaps: bool | None = None,
) -> Tensor:
    """The prediction and frequency losses, (sample, step, 2), of standardised (step, *space, sample, field).

    Relative: the L2 and H1 norms of the error over those of the truth.
    Absolute: the mean square of the error in physical units, and the same weighted by ‖ξ‖².
    Points where the truth is NaN are left out; `has_gaps` says whether there are any, which saves looking.
    `weights` (field,) scale each field's squares.
    """
    missing = _missing(truth, has_gaps)
    difference = prediction - truth
    if weights is not None:
        gains = weights.sqrt()
        difference, truth = difference * gains, truth * gains
    known = None if missing is None else _known_shares(truth, missing, domain).mean(2).clamp_min(1e-6)

    def mean_squares(frames: Tensor) -> Tensor:
        squares = _mean_squares_by_field(frames, missing, domain).mean(2)
        return squares if known is None else squares / known

    if not relative:
        return mean_squares(difference * std)
    error, size = (mean_squares(values).cumsum(-1) for values in (difference, truth))
    return ((error + 1e-12) / (size + _SMALLEST_TRUTH)).sqrt()


def losses_over_persistence(
    prediction: Tensor,
    truth: Tensor,
    last_given: Tensor,
    domain: Domain,
    weights: Tensor | None = None,
    has_gaps: bool | None = None,
    power: float = 0.0,
) -> Tensor:
    """Losses like `sample_losses`: logarithms of each field's error over that of persistence in the whole rollout.

    Halving an error then gains the same, whether an equation is quick or slow, and easy or hard. With a `power` above
    zero they are that power of the ratio, up to a ratio of one, so that halving a large error gains more.
    """
    missing = _missing(truth, has_gaps)
    error, persistence = (
        _mean_squares_by_field(frames - truth, missing, domain).cumsum(-1) for frames in (prediction, last_given)
    )
    persistence = persistence.mean(1, keepdim=True)
    if missing is not None:
        known = _known_shares(truth, missing, domain)
        error = error / known.clamp_min(1e-6)
        persistence = persistence / known.mean(1, keepdim=True).clamp_min(1e-6)
    ratio = (error + 1e-6 * _ROUNDING) / (persistence + _ROUNDING)
    losses = (ratio / _GOOD_ENOUGH**2).log1p()
    if power:  # Box and Cox's transform; a blow-up still counts only by its logarithm
        beyond = losses + 2 * math.log(_GOOD_ENOUGH)
        losses = ((beyond.clamp_max(0) * power / 2).exp() - _GOOD_ENOUGH**power) * 2 / power + beyond.relu()
    if missing is not None:  # the mean is over the fields that have values
        has_values = (known > 0).to(losses)
        losses = losses * has_values / has_values.mean(2, keepdim=True).clamp_min(1e-6)
    return (losses if weights is None else losses * weights[:, None]).mean(2) / 2


def _missing(truth: Tensor, has_gaps: bool | None) -> Tensor | None:
    """Where the truth is NaN, or None if it is nowhere."""
    if has_gaps is None:
        has_gaps = not truth.is_meta and bool(truth.isnan().any())
    return truth.isnan() if has_gaps else None


def _known_shares(truth: Tensor, missing: Tensor, domain: Domain) -> Tensor:
    """The share of the area that has values, (sample, step, field, 1)."""
    shares = area_shares_of(domain, truth)
    return torch.tensordot(shares, (~missing).to(truth).movedim(0, -2), shares.ndim)[..., None]


def _mean_squares_by_field(frames: Tensor, missing: Tensor | None, domain: Domain) -> Tensor:
    """Mean squares over space, (sample, step, field, 2): plain, and weighted by ‖ξ‖². Missing points add nothing.

    The wavenumber ξ counts whole waves across the domain.
    """
    basis = full_spectrum(domain, like=frames)
    field = (frames if missing is None else frames.masked_fill(missing, 0)).movedim(0, -2).flatten(-3, -2)
    plain = torch.tensordot(basis.area_shares, field.square(), dims=basis.area_shares.ndim)
    if missing is not None:  # the edges of zeros would count as short waves
        field = smoothest(field[None], missing.movedim(0, -2).flatten(-3, -2)[None], domain, order=1)[0]
    power = basis.power(field)
    weighted = torch.tensordot(basis.multiplicities * basis.eigenvalues / 4, power, dims=1)
    return torch.stack([plain, weighted], dim=-1).unflatten(0, (-1, len(frames)))


class Weighting(NamedTuple):
    """How the samples of a group count. It has tensors alone, so that a CUDA graph can follow its changes."""

    averaging: Tensor  # (environment, sample): takes the mean over each environment's samples
    invariance: Tensor  # the weight of that term
    has_truth: Tensor | None  # (sample, step): zero for a frame that is wholly missing, which is left out

    @classmethod
    def of(cls, environments: Sequence[int], invariance: float, has_truth: Tensor | None, like: Tensor) -> "Weighting":
        """The weighting of samples of these environments, of the type and on the device of `like`."""
        distinct = sorted(set(environments))
        shares = [[(other == one) / environments.count(one) for other in environments] for one in distinct]
        on_host = (torch.tensor(values, dtype=like.dtype) for values in (shares, invariance))
        averaging, weight = (values.to(like.device, non_blocking=True) for values in on_host)
        return cls(averaging, weight, has_truth)


def group_losses(
    losses: Tensor,
    environments: Sequence[int],
    penalty: Tensor | float,
    settings: ObjectiveSettings,
    progress: float,
    has_truth: Tensor | None = None,
) -> Tensor:
    """The losses of one whole group of samples: the `TERMS`, and then the user's own.

    They follow from its `Objective.losses`, each sample's environment, and the model's own penalty.
    """
    weighting = Weighting.of(environments, settings.invariance_at(progress), has_truth, losses)
    return weighted_losses(losses, weighting, penalty, settings)


def weighted_losses(
    losses: Tensor, weighting: Weighting, penalty: Tensor | float, settings: ObjectiveSettings
) -> Tensor:
    """The `group_losses`, from a weighting that is already on the device."""
    averaging, has_truth = weighting.averaging.to(losses), weighting.has_truth
    averaged = {"parameters": 1, "steps": 0, "both": None}[settings.environments]
    if has_truth is None:
        by_environment = torch.tensordot(averaging, losses, dims=1)
        prediction, frequency, *own = by_environment.mean((0, 1))
        compared = by_environment[..., 0] if averaged is None else by_environment[..., 0].mean(averaged)
        invariance = compared.var() if compared.numel() > 1 else compared.new_zeros(())
    else:
        (prediction, frequency, *own), invariance = _where_there_is_truth(losses, averaging, has_truth, averaged)
    diversity = penalty.to(prediction) if isinstance(penalty, Tensor) else torch.full_like(prediction, penalty)
    loss = prediction + weighting.invariance * invariance
    loss = loss + settings.frequency * frequency + settings.diversity * diversity
    for term, value in zip(settings.terms.values(), own, strict=True):
        loss = loss + term.get("weight", 1.0) * value
    return torch.stack([loss, prediction, invariance, frequency, diversity, *own])


def _where_there_is_truth(
    losses: Tensor, averaging: Tensor, has_truth: Tensor, averaged: int | None
) -> tuple[Tensor, Tensor]:
    """The mean of each loss and the variance of the first, over those environments and steps that have a truth."""
    shares = averaging @ has_truth.to(losses)  # (environment, step)
    cells = torch.tensordot(averaging, losses * has_truth[..., None], dims=1) / shares.clamp_min(1e-9)[..., None]
    counts = (shares > 0).to(losses)
    means = cells.sum((0, 1)) / counts.sum().clamp_min(1)
    compared = cells[..., 0]
    if averaged is not None:
        compared = compared.sum(averaged) / counts.sum(averaged).clamp_min(1)
        counts = counts.amax(averaged)
    deviations = compared - compared.sum() / counts.sum().clamp_min(1)
    return means, (counts * deviations.square()).sum() / (counts.sum() - 1).clamp_min(1)


class Objective:
    """Computes each sample's losses, as the settings say. It imports the user's terms."""

    def __init__(self, settings: ObjectiveSettings) -> None:
        self.settings = settings
        self._terms = {}
        for name, spec in settings.terms.items():
            if isinstance(spec, dict):
                spec = {key: value for key, value in spec.items() if key not in _NOT_ARGUMENTS}
            self._terms[name] = users_callable(f"objective.terms.{name}", spec)

    def losses(self, problem: Problem, prediction: Tensor) -> Tensor:
        """(sample, step, loss) of standardised frames: the prediction's, the frequency's, and each of the user's."""
        view = problem.view
        truth = problem.targets()
        options = self._field_weights(problem), problem.has_gaps_in_targets
        if self.settings.over_persistence:
            last, power = problem.persistence(), self.settings.power
            losses = losses_over_persistence(prediction, truth, last, problem.domain, *options, power)
        else:
            losses = sample_losses(prediction, truth, problem.domain, view.fields.std, self.settings.relative, *options)
        if not self._terms:
            return losses
        before, predicted, true = map(problem.physical, (problem.persistence()[None], prediction, truth))
        family = view.description.family
        own = []
        for name, term in self._terms.items():
            applies = family in self.settings.terms[name].get("families", [family])
            own_copy = ignoring_gaps(predicted) if problem.has_gaps_in_targets else predicted
            frames = frames_of(problem, 0, before, own_copy, true)
            own.append(by_sample(term, frames, f"objective.terms.{name}") if applies else losses.new_zeros(len(losses)))
        return torch.cat([losses, torch.stack(own, dim=-1)[:, None].expand(-1, losses.shape[1], -1)], dim=-1)

    def _field_weights(self, problem: Problem) -> Tensor | None:
        """Each field's weight in the loss, scaled to a mean of one. None if the recipe sets none."""
        if not (given := self.settings.field_weights):
            return None
        description = problem.view.description
        weights = [given.get(f"{description.family}/{name}", given.get(name, 1.0)) for name in description.fields]
        return constant_like(problem.params, weights) * len(weights) / (sum(weights) or 1)

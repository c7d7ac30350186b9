"""Loss = prediction + invariance + frequency + diversity. The last is the model's own penalty.

The user's own terms come after them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from data_tools.geometry.domain import Domain
from framework.bases.selection import area_shares_of, full_spectrum
from framework.forecasting.gaps.smoothing import smoothest
from framework.objectives.settings import ObjectiveSettings

TERMS = ("loss", "prediction", "invariance", "frequency", "diversity")
# In variances of the training data: keeps a relative loss bounded where the truth passes through its mean.
_SMALLEST_TRUTH = 1e-2
_GOOD_ENOUGH = 3e-3  # of the error of persistence: below it, a smaller error gains little
_ROUNDING = 1e-10  # in variances of the training data


def sample_risks(
    prediction: Tensor,
    truth: Tensor,
    domain: Domain,
    std: Tensor,
    relative: bool,
    weights: Tensor | None = None,
    has_gaps: bool | None = None,
) -> Tensor:
    """The prediction and frequency risks, (sample, step, 2), of standardised (step, *space, sample, field).

    Relative: the L2 and H1 norms of the error over those of the truth.
    Absolute: the mean square of the error in physical units, and the same weighted by ‖ξ‖².
    Points where the truth is NaN are left out; `has_gaps` says whether there are any, which saves looking.
    `weights` (field,) scale each field's squares.
    """
    missing = _missing(truth, has_gaps)
    known = _known_shares(truth, missing, domain).mean(2).clamp_min(1e-6)
    difference = prediction - truth
    if weights is not None:
        gains = weights.sqrt()
        difference, truth = difference * gains, truth * gains
    if not relative:
        return _mean_squares_by_field(difference * std, missing, domain).mean(2) / known
    error, size = (_mean_squares_by_field(values, missing, domain).mean(2).cumsum(-1) for values in (difference, truth))
    return ((error / known + 1e-12) / (size / known + _SMALLEST_TRUTH)).sqrt()


def risks_over_persistence(
    prediction: Tensor,
    truth: Tensor,
    last_given: Tensor,
    domain: Domain,
    weights: Tensor | None = None,
    has_gaps: bool | None = None,
) -> Tensor:
    """Risks like `sample_risks`: logarithms of each field's error over that of persistence in the whole rollout.

    Halving an error then gains the same, whether an equation is quick or slow, and easy or hard.
    """
    missing = _missing(truth, has_gaps)
    known = _known_shares(truth, missing, domain)
    error, persistence = (
        _mean_squares_by_field(frames - truth, missing, domain).cumsum(-1) for frames in (prediction, last_given)
    )
    persistence = persistence.mean(1, keepdim=True) / known.mean(1, keepdim=True).clamp_min(1e-6)
    ratio = (error / known.clamp_min(1e-6) + 1e-6 * _ROUNDING) / (persistence + _ROUNDING)
    has_values = (known > 0).to(ratio)
    risks = (ratio / _GOOD_ENOUGH**2).log1p() * has_values / has_values.mean(2, keepdim=True).clamp_min(1e-6)
    return (risks if weights is None else risks * weights[:, None]).mean(2) / 2


def _missing(truth: Tensor, has_gaps: bool | None) -> Tensor | None:
    """Where the truth is NaN, or None if it is nowhere."""
    if has_gaps is None:
        has_gaps = not truth.is_meta and bool(truth.isnan().any())
    return truth.isnan() if has_gaps else None


def _known_shares(truth: Tensor, missing: Tensor | None, domain: Domain) -> Tensor:
    """The share of the area that has values, in a shape that broadcasts to (sample, step, field, 1)."""
    if missing is None:
        return truth.new_ones(1, 1, 1, 1)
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


def group_losses(
    risks: Tensor,
    environments: Sequence[int],
    penalty: Tensor | float,
    settings: ObjectiveSettings,
    progress: float,
    has_truth: Tensor | None = None,
) -> Tensor:
    """The losses of one whole group of samples: the `TERMS`, and then the user's own.

    They follow from its `Objective.risks`, each sample's environment, and the model's own penalty. `has_truth`
    (sample, step) is zero for a frame that is wholly missing, which is left out, and else one.
    """
    shares = [[(other == one) / environments.count(one) for other in environments] for one in sorted(set(environments))]
    averaging = torch.tensor(shares, dtype=risks.dtype).to(risks, non_blocking=True)
    has_truth = risks.new_ones(risks.shape[:2]) if has_truth is None else has_truth
    cell_shares = averaging @ has_truth  # (environment, step)
    by_environment = torch.tensordot(averaging, risks * has_truth[..., None], dims=1)
    by_environment = by_environment / cell_shares.clamp_min(1e-9)[..., None]
    counts = (cell_shares > 0).to(risks)
    prediction, frequency, *own = by_environment.sum((0, 1)) / counts.sum().clamp_min(1)
    compared = by_environment[..., 0]
    if (axis := {"parameters": 1, "steps": 0, "both": None}[settings.environments]) is not None:
        compared = compared.sum(axis) / counts.sum(axis).clamp_min(1)
        counts = counts.amax(axis)
    mean = compared.sum() / counts.sum().clamp_min(1)
    invariance = (counts * (compared - mean).square()).sum() / (counts.sum() - 1).clamp_min(1)
    diversity = torch.as_tensor(penalty).to(prediction)
    loss = prediction + settings.invariance_at(progress) * invariance
    loss = loss + settings.frequency * frequency + settings.diversity * diversity
    for term, value in zip(settings.terms.values(), own, strict=True):
        loss = loss + term.get("weight", 1.0) * value
    return torch.stack([loss, prediction, invariance, frequency, diversity, *own])

"""Loss = prediction + invariance + frequency + diversity. The last is the model's own penalty.

The user's own terms come after them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from data_tools.geometry.domain import Domain
from framework.bases.basis import Basis
from framework.bases.selection import full_spectrum
from framework.bases.sphere_power import SpherePower
from framework.objectives.settings import ObjectiveSettings

TERMS = ("loss", "prediction", "invariance", "frequency", "diversity")
# In variances of the training data: keeps a relative loss bounded where the truth passes through its mean.
_SMALLEST_TRUTH = 1e-2
_GOOD_ENOUGH = 3e-3  # of the error of persistence: below it, a smaller error gains little
_ROUNDING = 1e-10  # in variances of the training data


def sample_risks(
    prediction: Tensor, truth: Tensor, domain: Domain, std: Tensor, relative: bool, weights: Tensor | None = None
) -> Tensor:
    """The prediction and frequency risks, (sample, step, 2), of standardised (step, *space, sample, field).

    Relative: the L2 and H1 norms of the error over those of the truth.
    Absolute: the mean square of the error in physical units, and the same weighted by ‖ξ‖².
    Where the truth is NaN, there is no error. `weights` (field,) scale each field's squares.
    """
    basis = full_spectrum(domain, like=prediction)
    missing = truth.isnan()
    difference = (prediction - truth).masked_fill(missing, 0)
    if weights is not None:
        difference = difference * weights.sqrt()
        truth = truth * weights.sqrt()
    if not relative:
        is_known = (~missing).to(truth).mean(-1).movedim((0, -1), (1, 0))
        known = torch.tensordot(is_known, basis.area_shares, len(domain.shape))
        return _mean_squares(difference * std, basis) / known.clamp_min(1e-6)[..., None]
    error, size = (_mean_squares(values, basis).cumsum(-1) for values in (difference, truth.masked_fill(missing, 0)))
    return ((error + 1e-12) / (size + _SMALLEST_TRUTH)).sqrt()


def risks_over_persistence(
    prediction: Tensor, truth: Tensor, last_given: Tensor, domain: Domain, weights: Tensor | None = None
) -> Tensor:
    """Risks like `sample_risks`: logarithms of each field's error over that of persistence in the whole rollout.

    Halving an error then gains the same, whether an equation is quick or slow, and easy or hard.
    """
    basis = full_spectrum(domain, like=prediction)
    error, persistence = (
        _mean_squares_by_field((frames - truth).masked_fill(truth.isnan(), 0), basis).cumsum(-1)
        for frames in (prediction, last_given)
    )
    ratio = (error + 1e-6 * _ROUNDING) / (persistence.mean(1, keepdim=True) + _ROUNDING)
    risks = (ratio / _GOOD_ENOUGH**2).log1p()
    return (risks if weights is None else risks * weights[:, None]).mean(2) / 2


def _mean_squares(frames: Tensor, basis: Basis | SpherePower) -> Tensor:
    """(sample, step, 2): `_mean_squares_by_field`, averaged over the fields."""
    return _mean_squares_by_field(frames, basis).mean(2)


def _mean_squares_by_field(frames: Tensor, basis: Basis | SpherePower) -> Tensor:
    """Mean squares over space, (sample, step, field, 2): plain, and weighted by ‖ξ‖².

    The wavenumber ξ counts whole waves across the domain.
    """
    field = frames.movedim(0, -2).flatten(-3, -2)
    plain = torch.tensordot(basis.area_shares, field.square(), dims=basis.area_shares.ndim)
    power = basis.power(field)
    weighted = torch.tensordot(basis.multiplicities * basis.eigenvalues / 4, power, dims=1)
    return torch.stack([plain, weighted], dim=-1).unflatten(0, (-1, len(frames)))


def group_losses(
    risks: Tensor, environments: Sequence[int], penalty: Tensor | float, settings: ObjectiveSettings, progress: float
) -> Tensor:
    """The losses of one whole group of samples: the `TERMS`, and then the user's own.

    They follow from its `Objective.risks`, each sample's environment, and the model's own penalty.
    """
    shares = [[(other == one) / environments.count(one) for other in environments] for one in sorted(set(environments))]
    averaging = torch.tensor(shares, dtype=risks.dtype).to(risks, non_blocking=True)
    by_environment = torch.tensordot(averaging, risks, dims=1)
    prediction, frequency, *own = by_environment.mean((0, 1))
    cells = by_environment[..., 0]
    compared = {"parameters": cells.mean(1), "steps": cells.mean(0), "both": cells}[settings.environments]
    invariance = compared.var() if compared.numel() > 1 else cells.new_zeros(())
    diversity = torch.as_tensor(penalty).to(prediction)
    loss = prediction + settings.invariance_at(progress) * invariance
    loss = loss + settings.frequency * frequency + settings.diversity * diversity
    for term, value in zip(settings.terms.values(), own, strict=True):
        loss = loss + term.get("weight", 1.0) * value
    return torch.stack([loss, prediction, invariance, frequency, diversity, *own])

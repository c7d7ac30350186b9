"""Tell whether a quick path's loss and gradients are the plain path's, to the rounding of the run's precision."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from data_tools.seeding import random_for
from framework.models.model import Model

Outcome = Mapping[str, Tensor]  # each weight's gradient by its name, and the LOSS
LOSS = "the loss"
_ROUNDING = {"float32": 2.0**-23, "tf32": 2.0**-11, "bf16": 2.0**-8}
_CLOSE = 1e-4  # so small a relative difference needs no excuse
_OVER_ROUNDING = 8  # times what rounding the weights does to the plain path
_NEVER_ROUNDING = 0.25  # a relative difference that is a fault, however sensitive the model is
_FAINT = 0.01  # of the typical norm: a fainter gradient is judged as if it had that
_AWAKE = 0.1  # the size of an output whose weights would be zero, for inputs of size one


def awakened(model: Model) -> dict[str, Tensor]:
    """Small random stand-ins for the weights that are all zero. Those would hide every gradient before them."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad and weight.numel()}
    return {
        name: _AWAKE / math.sqrt(weight.shape[-1] if weight.ndim else 1) * _noise(weight, "awake", name)
        for name, weight in weights.items()
        if not weight.any()
    }


def rounded(model: Model, stand_ins: Mapping[str, Tensor], precision: str) -> dict[str, Tensor]:
    """All the weights, or their stand-ins, each moved at random by as much as a precision rounds."""
    weights = {name: weight.detach() for name, weight in model.named_parameters()} | dict(stand_ins)
    return {name: one * (1 + _ROUNDING[precision] * _noise(one, "rounded", name)) for name, one in weights.items()}


def _noise(like: Tensor, *keys: str) -> Tensor:
    """Normal noise that is the same on all the ranks which hold a weight."""
    return torch.from_numpy(random_for(*keys).standard_normal(like.numel(), "float32")).view(like.shape).to(like)


def disagreement(found: Outcome, expected: Outcome, after_rounding: Outcome | None = None) -> str | None:
    """What differs most from the `expected` outcome, in words; or None if all is near enough.

    `after_rounding` is the plain path's outcome with `rounded` weights, which shows how near that can be.
    """
    names = list(expected)
    norms = _norms([expected[name] for name in names])
    if not norms.isfinite().all():
        return "the plain path's own result is not finite, so nothing can be checked"
    is_gradient = torch.tensor([name != LOSS for name in names])
    typical = norms[is_gradient].square().mean().sqrt()
    scales = norms.where(~is_gradient, norms.maximum(_FAINT * typical)).clamp_min(1e-30)
    errors = _norms([found[name] - expected[name] for name in names]).nan_to_num(math.inf) / scales
    allowed = torch.full_like(errors, _CLOSE)
    if after_rounding:
        moved = _norms([after_rounding[name] - expected[name] for name in names]).nan_to_num(math.inf)
        overall = moved[is_gradient].norm() / norms[is_gradient].norm().clamp_min(1e-30)  # one weight's may be lucky
        allowed = (allowed + _OVER_ROUNDING * (moved / scales).maximum(overall)).clamp_max(_NEVER_ROUNDING)
    worst = int((errors / allowed).argmax())
    if errors[worst] <= allowed[worst]:
        return None
    what = LOSS if names[worst] == LOSS else f"the gradient of {names[worst]}"
    return f"{what} differs from the plain path's by {errors[worst]:.2g}, where rounding explains {allowed[worst]:.2g}"


def _norms(tensors: list[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(tensors)).cpu().double()

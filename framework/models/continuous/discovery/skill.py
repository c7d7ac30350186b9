"""Measure an equation's errors on values that were measured, and keep only what clearly beats persistence."""

from dataclasses import replace

import torch
from torch import Tensor

from data_tools.format.dataset import Dataset
from framework.models.continuous.discovery.transitions import SampledTransitions, Work
from framework.models.continuous.equation import CLEAR_MISFIT, Equation

_ROLLOUTS = 16
_FRAMES = 40  # of each of those
_NO_CHANGE = 1e-6


def with_errors(data: SampledTransitions, equation: Equation) -> Equation:
    """The equation with its `errors` after one frame, and its `misfit`: those over the change in that frame.

    A field with nothing to compare has the misfit of persistence, which is one.
    """
    errors, changes = (_errors(data, frames)[0] for frames in (data.forecasts(equation)[0], data.frames[:1]))
    misfit = (errors / changes.clamp_min(_NO_CHANGE)).nan_to_num(1)
    return replace(equation, errors=tuple(errors.nan_to_num(0).tolist()), misfit=tuple(misfit.tolist()))


def only_skilful(data: SampledTransitions, dataset: Dataset, equation: Equation) -> Equation:
    """The equation `with_errors`, less the terms of each field that it forecasts no better than a trivial forecast.

    It may show its skill after one frame, or in longer rollouts, where the signal has grown and noise has not.
    """
    longer = None
    while doubtful := {term.field for term in equation.terms} - _skilful_fields(data, equation):
        if longer is None:
            steps = min(min(entry.frames for entry in dataset.entries) - 1, _FRAMES)
            longer = SampledTransitions.read(data.view, dataset, _ROLLOUTS, steps, Work()).estimated_by(equation)
        if not (failed := doubtful - _skilful_fields(longer, equation)):
            break
        terms = tuple(term for term in equation.terms if term.field not in failed)
        memory = tuple(1.0 if field in failed else share for field, share in enumerate(equation.memory))
        equation = replace(equation, terms=terms, memory=memory)  # the other fields may have leant on these
    return with_errors(data, equation)


def _skilful_fields(data: SampledTransitions, equation: Equation) -> set[int]:
    """The fields whose error up to some lead is clearly below those of persistence and of the field's mean."""
    fields = data.frames.shape[1]
    means = data.frames.new_tensor(data.view.spec.statistics["fields"].mean) / data.frames.new_tensor(
        data.scales[:fields]
    )
    forecasts = data.forecasts(equation)[0], data.frames[:1], means.view(-1, *[1] * (data.frames.ndim - 2))
    own, *trivial = (_errors(data, frames) for frames in forecasts)
    return set((own < CLEAR_MISFIT * torch.minimum(*trivial)).any(0).nonzero().flatten().tolist())


def _errors(data: SampledTransitions, forecasts: Tensor) -> Tensor:
    """(lead, field): the root mean square error up to each lead. It is NaN if no value counts."""
    squares = (data.frames[1:] - forecasts).double().square()
    counted = torch.ones_like(squares, dtype=torch.bool) if data.counted is None else data.counted
    total, count = (some.flatten(2).sum(2).cumsum(0) for some in (squares.where(counted, 0), counted))
    return (total / count).sqrt()

"""Check what a user hands to `Forecaster.rollout`, and fill in what was left out."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_tools.dates import is_dated, phases_of_dates
from data_tools.errors import OpmixError, suggestion
from data_tools.geometry.domain import Domain
from framework.bases.tracing import can_read_values
from framework.inference.arrays import as_tensor
from framework.inference.familiarity import UnfamiliarInputWarning, unfamiliar
from framework.models.problem import Problem
from framework.models.view import FamilyView

Params = Mapping[str, Any] | Sequence[Any] | Tensor | None
_Tensors = Mapping[str, Tensor] | Tensor | None
LONGEST_INTERVAL = 1000
_CALLER = 3  # the stack level from `problem_of` to the caller of `rollout`, for warnings


def problem_of(
    view: FamilyView,
    history: Tensor | None,
    steps: int,
    params: Params,
    static: Tensor | None,
    forcing: Tensor | None,
    domain: Domain | None,
) -> Problem:
    """Check the arguments of `Forecaster.rollout`, warn of any that are unlike the training data, and standardise."""
    description = view.description
    if steps < 1:
        raise OpmixError(f"steps={steps} leaves nothing to predict. Use 1 or more.")
    if description.steady and steps > 1:
        raise OpmixError(f"steps={steps} does not fit the steady {description.family}. Use 1.")
    params = _as_tensors(params)
    history = _no_frames(view, params, static, domain) if history is None else history
    history = torch.as_tensor(history).to(view.increment)
    axes = len(description.domain.shape)
    if history.ndim != 3 + axes or history.shape[1] < view.window or history.shape[2] != len(description.fields):
        raise OpmixError(
            f"history has shape {tuple(history.shape)}, but {description.family} needs (batch, time, field, *space) "
            f"with {view.window} or more frames, the fields {list(description.fields)} and {axes} axes."
        )
    batch, given, _, *space = history.shape
    if domain is not None and tuple(space) != domain.shape:
        raise OpmixError(f"history has shape {tuple(history.shape)}, which does not lie on the given {domain}.")
    start = given - view.window
    history = history[:, start:]
    values = _parameters(view, params, batch)
    if can_read_values() and not values.isfinite().all():
        sample, place = (~values.isfinite()).nonzero()[0].tolist()
        found = f"The parameter {description.parameters[place]} is {float(values[sample, place])} in sample {sample}"
        raise OpmixError(f"{found}. Give a finite value, or params=None for typical ones.")
    static = _driver(view, "static", static, (batch, len(description.static), *space))
    forcing = _driver(view, "forcing", forcing, (batch, given + steps, len(description.forcing), *space))[:, start:]
    inputs = {"parameters": values, "fields": history, "static": static[:, None], "forcing": forcing}
    if params is None or (isinstance(params, Mapping) and not params):
        del inputs["parameters"]
    reads_values = can_read_values()
    has_gaps = not reads_values or any(bool(values.isnan().any()) for values in (history, static, forcing))
    problem = Problem.of_tensors(view, (history, values, static, forcing), domain, has_gaps)
    for message in unfamiliar(view.spec, inputs, problem.domain) if reads_values else ():
        warnings.warn(message, UnfamiliarInputWarning, stacklevel=_CALLER)
    return problem


def with_date(problem: Problem, time: Any, of_history: Any) -> Problem:
    """The problem with the `time` of its last given frame, or else with that which the history had."""
    description = problem.view.description
    if not is_dated(description.time_units):
        if time is not None:
            raise OpmixError(f"time= is for data with dates, and those of {description.family} had none.")
        return problem
    if (time := of_history if time is None else time) is None:
        return problem
    dates = time.cpu() if isinstance(time, Tensor) else time
    phases = phases_of_dates(dates, description.time_units, description.calendar)
    batch = len(problem.params)
    if len(phases) not in (1, batch) or phases.ndim != 2 or np.isnan(phases).any():
        raise OpmixError(f"time= must be one date, or one for each of the {batch} samples.")
    return replace(problem, phases=torch.from_numpy(phases).to(problem.params).expand(batch, 2))


def with_time_step(problem: Problem, dt: float | Sequence[float], gaps: int, steps: int, is_allowed: bool) -> Problem:
    """The problem with the time `dt` in each of the `gaps` between all its frames, of which `steps` are predicted."""
    if not is_allowed:
        raise OpmixError("dt= is for a model in continuous time, such as that of recipe=continuous.")
    intervals = np.asarray(dt, float).reshape(-1) / problem.view.description.dt
    if len(intervals) not in (1, gaps) or not ((intervals > 0) & (intervals <= LONGEST_INTERVAL)).all():
        allowed = f"above 0, and at most {LONGEST_INTERVAL} times the step of training"
        raise OpmixError(f"dt= must be one time, or one for each of the {gaps} gaps between frames; each {allowed}.")
    read = np.broadcast_to(intervals, (len(problem.params), gaps))[:, 1 - problem.view.window - steps :]
    return problem.with_intervals(read)


def _as_tensors(params: Params) -> _Tensors:
    if isinstance(params, Mapping):
        return {name: as_tensor(values, f"The parameter {name}") for name, values in params.items()}
    return None if params is None else torch.atleast_2d(as_tensor(params, "params"))


def _no_frames(view: FamilyView, params: _Tensors, static: Tensor | None, domain: Domain | None) -> Tensor:
    """The history of a steady family, in the size of its other inputs."""
    if static is not None:
        batch, _, *space = static.shape
    else:
        by_name = params.values() if isinstance(params, Mapping) else () if params is None else [params[:, 0]]
        batch = max((torch.as_tensor(values).numel() for values in by_name), default=1)
        space = list((domain or view.domain).shape)
    return view.increment.new_empty(batch, 0, len(view.description.fields), *space)


def _driver(view: FamilyView, name: str, values: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    """The static fields or the forcing; if they are unknown, their means in training."""
    names = getattr(view.description, name)
    mean = getattr(view, name).mean
    if values is not None:
        return _checked(name, values, names, shape, mean)
    if names and view.description.steady:
        raise OpmixError(f"{view.description.family} is steady, and needs static={list(names)}, of shape {shape}.")
    if names:
        needed = f"{view.description.family} was trained with {name}={list(names)}, of shape {shape} here."
        outcome = "Without it the training mean is used, and the rollout is likely to be far off."
        warnings.warn(f"{needed} {outcome}", stacklevel=_CALLER + 1)
    return mean.view(len(names), *[1] * len(view.domain.shape)).expand(shape)


def _checked(name: str, values: Tensor, names: tuple[str, ...], shape: tuple[int, ...], like: Tensor) -> Tensor:
    if tuple(values.shape) != shape:
        raise OpmixError(f"{name} has shape {tuple(values.shape)}, but the channels {list(names)} need {shape}.")
    return torch.as_tensor(values).to(like)


def _parameters(view: FamilyView, params: _Tensors, batch: int) -> Tensor:
    """The parameters as (batch, parameter), in the family's order. Typical values stand in if none are given."""
    names = view.description.parameters
    typical = view.typical_params
    if isinstance(params, Mapping):
        for name in params:
            if name not in names:
                hint = suggestion(name, names) if names else "It has none."
                raise OpmixError(f"{view.description.family} has no parameter {name}. {hint}")
        if params and (missing := [name for name in names if name not in params]):
            raise OpmixError(f"params lacks {', '.join(missing)}. Give all of them, or None if they are unknown.")
        columns = [torch.as_tensor(params[n], dtype=typical.dtype).to(typical).reshape(-1) for n in names if params]
        if any(len(column) not in (1, batch) for column in columns):
            raise OpmixError(f"Each parameter must be one number, or one for each of the {batch} samples.")
        params = torch.stack([column.expand(batch) for column in columns], dim=1) if columns else None
    if params is None:
        return typical.expand(batch, len(names))
    if params.shape == (1, len(names)):  # the same for all
        params = params.expand(batch, -1)
    elif params.shape == (1, batch) and len(names) == 1:  # a flat list of the only one
        params = params.T
    return _checked("params", params, names, (batch, len(names)), typical)

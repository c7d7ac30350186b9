"""Check the arguments of `Forecaster.forecast`, and make a model's inputs of them."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from data_tools.dates import is_dated, phases_of_dates
from data_tools.errors import OpmixError
from data_tools.geometry.domain import Domain, Grid, Sphere
from data_tools.geometry.mesh import Mesh
from data_tools.trajectory import Description
from framework.bases.tracing import built_outside_graph, can_read_values
from framework.inference.arrays import Params, as_tensor, parameters_of, samples_in
from framework.inference.drivers import Driver, driver_of
from framework.inference.effort import checked_effort, require_use_for
from framework.inference.history import History, labelled_history, no_frames, numbered, plain_history
from framework.inference.inputs import Inputs
from framework.inference.labelled import is_labelled
from framework.inference.solids import as_static, static_and_frames
from framework.models.model import Model
from framework.models.view import unscaled_spec

LONGEST_INTERVAL = 1000
_NO_SEARCH = "cannot run under torch.compile, torch.export or torch.func"
_TOLD_OF_NO_SEARCH: WeakSet[Model] = WeakSet()


def match_arguments(
    model: Model,
    history: Any,
    steps: int,
    family: str | None,
    params: Params,
    static: Any,
    forcing: Any,
    domain: Domain | None,
    time: Any = None,
    dt: float | Sequence[float] | None = None,
    solid: Any = None,
) -> tuple[Inputs, History]:
    """The inputs of a forecast, and the history, which puts that forecast in the user's terms.

    `Forecaster.forecast` describes the arguments. With no `steps`, any forcing after the history is left out.
    """
    if family is not None:
        model.view(family)
    if domain is not None and not isinstance(domain, (Grid, Sphere, Mesh)):
        raise OpmixError(f"domain= takes an opmix.Grid, Sphere or Mesh, and not a {type(domain).__name__}.")
    if history is None and is_labelled(static):
        given, static = labelled_history(model, static, family, domain), None
    elif is_labelled(history):
        given = labelled_history(model, history, family, domain)
    elif history is None:
        like = static if static is not None or solid is None else as_static(model, family, solid, samples_in(params))
        given = plain_history(model, no_frames(model, family, domain, samples_in(params), like), family, domain)
    else:
        given = plain_history(model, as_tensor(history, "history"), family, domain)
    if given.view.description.steady and steps > 1:
        raise OpmixError(f"steps={steps} does not fit the steady {given.view.description.family}. Use 1.")
    static, frames = static_and_frames(model, given, family, static, solid, domain)
    forcing = driver_of(given, "forcing", forcing, steps, domain)
    if model.takes_any_family:
        description = _with_drivers(given.view.description, static, forcing)
        if model.takes_effort and dt is not None:
            description, dt = replace(description, dt=_one_time_step(dt), time_units=""), None
        given.view, params = model.view_of(unscaled_spec(description)), None
    params, notices = parameters_of(given.view, params, _found_params(given), len(given.values))
    given.notices += notices
    if can_read_values() and frames.isinf().any():
        raise OpmixError("history has infinite values. Mark those that are missing with NaN.")
    timing = _phases(given, time), _intervals(given, forcing, dt, steps)
    return Inputs(given.view, given.domain, frames, params, static.values[:, 0], forcing.values, *timing), given


def with_search(model: Model, inputs: Inputs, effort: Any, same_equation: Any) -> Inputs:
    """The inputs with the `effort` and `same_equation` of a call, which are checked. A traced call cannot search."""
    effort = checked_effort(effort, "effort=")
    require_use_for(effort, model.takes_effort, "effort=")
    if not isinstance(same_equation, (bool, np.bool_)):
        raise OpmixError(f"same_equation= is True or False, and not a {type(same_equation).__name__}.")
    if model.takes_effort and not can_read_values():
        if effort:
            found = f"effort={effort:g} asks for a search, which {_NO_SEARCH}"
            raise OpmixError(f"{found}. Give effort=0 for the network alone, or call the model directly.")
        if effort is None and torch.compiler.is_dynamo_compiling():
            built_outside_graph(_tell_of_no_search, (model,))
        elif effort is None:
            _tell_of_no_search(model)
        effort = 0.0
    return replace(inputs, effort=effort, same_equation=bool(same_equation))


def _tell_of_no_search(model: Model) -> None:
    """Warn, once for each model, that its network forecasts alone."""
    if model not in _TOLD_OF_NO_SEARCH:
        _TOLD_OF_NO_SEARCH.add(model)
        found = f"This model's search {_NO_SEARCH}, so its network forecasts alone, which is far less accurate"
        warnings.warn(f"{found}. Give effort=0 to choose that, and to silence this warning.", stacklevel=1)


def _with_drivers(description: Description, static: Driver, forcing: Driver) -> Description:
    """The description with the channels that were given, by their own names if those can be told apart."""
    groups = {"static": static, "forcing": forcing}
    own = [*description.fields, *static.names, *forcing.names]
    are_distinct = len(set(own)) == len(own)
    names: dict[str, Any] = {
        group: driver.names if driver.names and are_distinct else numbered(group, driver.values.shape[2])
        for group, driver in groups.items()
    }
    return replace(description, parameters=(), **names)


def _one_time_step(dt: Any) -> float:
    if isinstance(dt, bool) or not isinstance(dt, Real) or not 0 < float(dt) < math.inf:
        raise OpmixError(f"dt={dt!r} must be one time above 0: this model takes its frames as evenly spaced.")
    return float(dt)


def _found_params(given: History) -> dict[str, np.ndarray]:
    """The parameters that the history's xarray holds."""
    if not given.labels:
        return {}
    columns = zip(given.view.description.parameters, given.labels.batch.params.T, strict=False)
    return {name: values for name, values in columns if name not in given.labels.matching.missing_params}


def _phases(given: History, time: Any) -> np.ndarray | None:
    """Where in the year and the day the last given frame lies: by `time`, or else by the history's own date."""
    description = given.view.description
    if time is None:
        return given.labels.batch.phases[:, -1] if given.labels and given.labels.batch.phases.size else None
    if not is_dated(description.time_units):
        raise OpmixError(f"time= is for data with dates, and those of {description.family} had none.")
    phases = phases_of_dates(
        time.cpu() if isinstance(time, Tensor) else time, description.time_units, description.calendar
    )
    batch = len(given.values)
    if len(phases) not in (1, batch) or phases.ndim != 2 or np.isnan(phases).any():
        raise OpmixError(f"time= must be one date, or one for each of the {batch} samples.")
    return np.broadcast_to(phases, (batch, 2))


def _intervals(given: History, forcing: Driver, dt: float | Sequence[float] | None, steps: int) -> np.ndarray | None:
    """The times between the frames that are read and predicted, over the step of training: `dt`, or an xarray's."""
    if not given.view.takes_any_step:
        if dt is not None:
            raise OpmixError("dt= is for a model in continuous time, such as that of recipe=continuous.")
        return None
    batch, frames = given.values.shape[:2]
    if dt is None and (forcing.intervals is not None or not given.labels):
        return forcing.intervals
    if dt is None and given.labels:
        later = np.full((batch, 1), given.labels.matching.time.usual_interval)
        return np.hstack([given.labels.batch.intervals[:, given.unread :], later])
    gaps = frames + steps - 1
    if np.asarray(dt).dtype.kind not in "fiu":
        raise OpmixError(f"dt={dt!r} is no number. Give it in the units of time that the model was trained with.")
    intervals = np.asarray(dt, float).reshape(-1) / given.view.description.dt
    if len(intervals) not in (1, gaps) or not ((intervals > 0) & (intervals <= LONGEST_INTERVAL)).all():
        allowed = f"above 0, and at most {LONGEST_INTERVAL} times the step of training"
        raise OpmixError(f"dt= must be one time, or one for each of the {gaps} gaps between frames; each {allowed}.")
    return np.broadcast_to(intervals, (batch, gaps))[:, given.unread :]

"""Put the arguments of `Forecaster.forecast` in a model's terms, and its result back in the user's."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_tools.dates import is_dated, phases_of_dates
from data_tools.errors import OpmixError
from data_tools.geometry.domain import Domain
from data_tools.importers.assembly.imported import Needs
from data_tools.loading.batches import Batch
from data_tools.notices import Notice
from data_tools.trajectory import Description
from framework.bases.selection import resized
from framework.bases.tracing import built_outside_graph
from framework.inference.any_family import square_cells, usual_family
from framework.inference.arrays import Params, as_tensor, parameters_of, require_shape, samples_in
from framework.inference.describing import Matched, needs_of, view_of_history
from framework.inference.inputs import Inputs
from framework.inference.labelled import describe_labelled, from_start_of, is_labelled, order_of_labelled, read_labelled
from framework.inference.matching import Matching, spec_for
from framework.inference.points import PointMatch, PointOrder, match_points
from framework.models.model import Model
from framework.models.view import FamilyView, unscaled_spec

LONGEST_INTERVAL = 1000


@dataclass
class History:
    """The given frames in a model's terms, and how the user has laid them out."""

    view: FamilyView
    domain: Domain
    values: Tensor  # (batch, time, field, *space)
    order: PointOrder | None = None  # from the user's layout, in which plain arrays and the forecast are too
    judged: Collection[str] = ()  # the axes whose boundaries nobody has stated
    notices: list[Notice] = field(default_factory=list)
    # For an xarray:
    matching: Matching | None = None
    batch: Batch | None = None  # all that it holds
    first: int = 0  # the first of its frames that is taken
    fields: list[int] | None = None  # the model's place of each of its fields, if the model has no order of its own

    def restored(self, frames: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        """Frames (batch, time, field, *space) and their error (batch, time, field) in the user's layout and units."""
        frames = self.order.to_data(frames).contiguous() if self.order else frames
        if self.matching:
            frames, error = (
                self.matching.in_data_units(frames),
                self.matching.in_data_units(error, are_differences=True),
            )
        return (frames[:, :, self.fields], error[:, :, self.fields]) if self.fields else (frames, error)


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
) -> tuple[Inputs, History]:
    """Check the arguments, which `Forecaster.forecast` describes, and make a model's inputs of them.

    With no `steps`, any forcing after the history is left out.
    """
    if family is not None:
        model.view(family)
    forcing = from_start_of(history, forcing)
    if history is None and is_labelled(static):
        given, static = _labelled_history(model, static, family, domain), None
    elif is_labelled(history):
        given = _labelled_history(model, history, family, domain)
    else:
        given = _plain_history(model, history, family, domain, samples_in(params) if history is None else 0, static)
    if given.view.description.steady and steps > 1:
        raise OpmixError(f"steps={steps} does not fit the steady {given.view.description.family}. Use 1.")
    batch, frames, fields, *_ = given.values.shape
    if not batch or frames < given.view.window or fields != len(given.view.description.fields):
        raise _misshapen(given.values, given.view)
    static, forcing = (
        _driver(model, given, "static", static, 1),
        _driver(model, given, "forcing", forcing, frames + steps),
    )
    if model.takes_any_family:
        inputs = {"static": _numbered("static", static.shape[2]), "forcing": _numbered("forcing", forcing.shape[2])}
        given.view = model.view_of(unscaled_spec(replace(given.view.description, **inputs, parameters=())))  # type: ignore[arg-type]
    view = given.view
    values, notices = parameters_of(view, None if model.takes_any_family else params, _found_params(given), batch)
    given.notices += notices
    start = frames - view.window
    timing = _phases(given, time), _intervals(model, given, dt, steps)
    return Inputs(view, given.domain, given.values[:, start:], values, static[:, 0], forcing[:, start:], *timing), given


def _labelled_history(model: Model, data: Any, family: str | None, domain: Domain | None) -> History:
    usual = None if model.takes_any_family else usual_family(model, family)
    axes = domain or (usual and usual.domain)
    described = describe_labelled(data, needs_of(model), len(axes.shape) if axes else None, domain)
    matched = Matched(model, described, family, "family=")
    given, matching = matched.given, matched.matching
    is_steady = matched.spec.description.steady
    first = 0 if is_steady else (given.lengths[0] - 1) % matching.time.stride
    batch = read_labelled(given, matching, first)
    values = torch.from_numpy(batch.fields[:, :0] if is_steady else batch.fields)
    view = matched.view(values.shape[1])
    order = order_of_labelled(given, matching, keeps_axes=model.takes_any_family)
    notices = matched.notices + matching.time.unevenness(batch.intervals[:, values.shape[1] - view.window :])
    fields = (
        [view.description.fields.index(name) for name in given.description.fields] if model.takes_any_family else None
    )
    return History(
        view, view.seen_as(matching.domain), values, order, given.judged, notices, matching, batch, first, fields
    )


def _plain_history(
    model: Model, history: Any, family: str | None, domain: Domain | None, samples: int, static: Any
) -> History:
    """An array is taken to be in the model's units and order of fields; and with no `domain`, on its domain."""
    values = _no_frames(model, family, domain, samples, static) if history is None else as_tensor(history, "history")
    if model.takes_any_family:
        description, judged = _description_of(model, values, family, domain)
        spec = spec_for(model, description, family, "family=")
        domain = description.domain
    else:
        spec, judged = model.view(family).spec, ()
    view = view_of_history(model, spec, values.shape[1] if values.ndim > 1 else 0)
    if values.ndim != 3 + len(view.domain.shape):
        raise _misshapen(values, view)
    if domain is None:
        return History(view, resized(view.domain, values.shape[3:]), values)
    if tuple(values.shape[3:]) != domain.shape:
        raise OpmixError(f"history has shape {tuple(values.shape)}, which does not lie on the given {domain}.")
    is_compiled = torch.compiler.is_dynamo_compiling()
    domain, order, notices = built_outside_graph(_placed, (view, domain)) if is_compiled else _placed(view, domain)
    return History(view, domain, order.to_model(values), order, judged, list(notices))


def _placed(view: FamilyView, domain: Domain) -> PointMatch:
    view.seen_as(domain)  # which refuses another geometry
    match = match_points(view.description.domain, domain, takes_any_length=view.takes_any_step)
    return match._replace(domain=view.seen_as(match.domain))


def _description_of(
    model: Model, history: Tensor, family: str | None, domain: Domain | None
) -> tuple[Description, Collection[str]]:
    """Describe an array for a model that takes any family, and name the axes whose boundaries it must judge."""
    if history.ndim < 3 or 0 in history.shape:
        found = f"history has shape {tuple(history.shape)}"
        raise OpmixError(f"{found}, but this model needs (batch, time, field, *space), with a frame or more.")
    _, frames, count, *space = history.shape
    usual = usual_family(model, family)
    judged: Collection[str] = ()
    if domain is None and usual and len(usual.domain.shape) == len(space):
        domain = usual.domain.resized(space)
    elif domain is None:
        domain = square_cells({"xyz"[number : number + 1] or str(number): size for number, size in enumerate(space)})
        judged = domain.axis_names
    if usual and len(usual.fields) == count:  # whose constraints then hold
        return Description(usual.family, domain, usual.fields, 1.0, frames), judged
    return Description("the input", domain, _numbered("field", count), 1.0, frames), judged


def _numbered(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name} {number}" for number in range(count))


def _no_frames(model: Model, family: str | None, domain: Domain | None, samples: int, static: Any) -> Tensor:
    """The history of a steady family, in the size of its other inputs."""
    if model.takes_any_family:
        raise OpmixError("history is None, but this model needs (batch, time, field, *space), with a frame or more.")
    view = model.view(family)
    space = (domain or view.domain).shape
    if static is not None:
        samples, _, *space = as_tensor(static, "static").shape  # type: ignore[assignment]
    return view.increment.new_empty(samples, 0, len(view.description.fields), *space)


def _misshapen(history: Tensor, view: FamilyView) -> OpmixError:
    description = view.description
    return OpmixError(
        f"history has shape {tuple(history.shape)}, but {description.family} needs (batch, time, field, *space) with "
        f"{view.window} or more frames, the fields {list(description.fields)} and {len(view.domain.shape)} axes."
    )


def _driver(model: Model, given: History, group: str, values: Any, frames: int) -> Tensor:
    """The static fields or the forcing as (batch, time, channel, *space).

    If they are not given, they are those of the history's xarray, or else their means in training.
    """
    description = given.view.description
    names = getattr(description, group)
    batch, _, _, *space = given.values.shape
    if is_labelled(values):
        return _labelled_driver(model, given, group, values, frames)
    if values is not None:
        values = as_tensor(values, group)
        leading = (batch,) if group == "static" else (batch, frames)
        if group == "forcing" and frames == given.values.shape[1]:
            values = values[:, :frames]
        if model.takes_any_family:
            names = _numbered(group, math.prod(values.shape[len(leading) :][:1]))
        in_layout = given.order.to_data(given.values[:0]).shape[3:] if given.order else space
        require_shape(group, values, names, (*leading, len(names), *in_layout))
        values = given.order.to_model(values) if given.order else values
        return values[:, None] if group == "static" else values
    if group == "static" and given.batch and given.matching and not given.matching.channels.missing(group):
        return torch.from_numpy(given.batch.static[:, None])
    shape = (batch, frames, len(names), *space)
    if names:
        needed = f"{group}={list(names)}, of shape {(batch, *shape[2:]) if group == 'static' else shape} here"
        if description.steady:
            raise OpmixError(f"{description.family} is steady, and needs {needed}.")
        outcome = "Without it the training mean is used, and the rollout is likely to be far off."
        given.notices.append(
            Notice.warning("missing_input", f"{description.family} was trained with {needed}. {outcome}")
        )
    return getattr(given.view, group).mean.view(len(names), *[1] * len(space)).expand(shape)


def _labelled_driver(model: Model, given: History, group: str, data: Any, frames: int) -> Tensor:
    """Match an xarray of static fields or of forcing to the history, by its names and coordinates."""
    description = given.view.description
    described = describe_labelled(data, Needs(), len(given.domain.shape), takes_all=True)
    names = described.description.fields if model.takes_any_family else getattr(description, group)
    if not names:
        raise OpmixError(f"{description.family} has no {group} fields. Leave {group}= out.")
    domain = given.matching.domain if given.matching else given.domain
    wanted = replace(description, domain=domain, fields=names, parameters=(), static=(), forcing=(), given_frames=1)
    described = described.settled(wanted)
    spec = unscaled_spec(wanted)
    matching = Matching(spec, described.description, described.judged, model.takes_any_step, group == "static")
    given.notices += [notice.about(group) for notice in matching.notices if notice.is_warning]
    is_thinned_alike = given.matching and given.matching.time.stride == matching.time.stride
    values = torch.from_numpy(read_labelled(described, matching, given.first if is_thinned_alike else 0).fields)
    values = values.expand(len(given.values), *values.shape[1:]) if len(values) == 1 else values
    values = values[:, :frames] if group == "forcing" else values
    require_shape(group, values, names, (len(given.values), frames, len(names), *given.domain.shape))
    return values


def _found_params(given: History) -> dict[str, np.ndarray]:
    """The parameters that the history's xarray holds."""
    if not (given.batch and given.matching):
        return {}
    columns = zip(given.view.description.parameters, given.batch.params.T, strict=False)
    return {name: values for name, values in columns if name not in given.matching.missing_params}


def _phases(given: History, time: Any) -> np.ndarray | None:
    """Where in the year and the day the last given frame lies: by `time`, or else by the history's own date."""
    description = given.view.description
    if time is None:
        return given.batch.phases[:, -1] if given.batch and given.batch.phases.size else None
    if not is_dated(description.time_units):
        raise OpmixError(f"time= is for data with dates, and those of {description.family} had none.")
    phases = phases_of_dates(
        time.cpu() if isinstance(time, Tensor) else time, description.time_units, description.calendar
    )
    batch = len(given.values)
    if len(phases) not in (1, batch) or phases.ndim != 2 or np.isnan(phases).any():
        raise OpmixError(f"time= must be one date, or one for each of the {batch} samples.")
    return np.broadcast_to(phases, (batch, 2))


def _intervals(model: Model, given: History, dt: float | Sequence[float] | None, steps: int) -> np.ndarray | None:
    """The times between the frames that are read and predicted, over the step of training: `dt`, or the xarray's."""
    batch, frames = given.values.shape[:2]
    skipped = frames - given.view.window
    if dt is None:
        if not (model.takes_any_step and given.batch and given.matching):
            return None
        return np.hstack([given.batch.intervals[:, skipped:], np.full((batch, 1), given.matching.time.usual_interval)])
    if not model.takes_any_step:
        raise OpmixError("dt= is for a model in continuous time, such as that of recipe=continuous.")
    gaps = frames + steps - 1
    intervals = np.asarray(dt, float).reshape(-1) / given.view.description.dt
    if len(intervals) not in (1, gaps) or not ((intervals > 0) & (intervals <= LONGEST_INTERVAL)).all():
        allowed = f"above 0, and at most {LONGEST_INTERVAL} times the step of training"
        raise OpmixError(f"dt= must be one time, or one for each of the {gaps} gaps between frames; each {allowed}.")
    return np.broadcast_to(intervals, (batch, gaps))[:, skipped:]

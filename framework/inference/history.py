"""Put the history that `Forecaster.forecast` is given in a model's terms, and the forecast back in the user's."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Domain
from data_tools.loading.batches import Batch
from data_tools.notices import Notice
from data_tools.trajectory import Description
from framework.bases.selection import resized
from framework.bases.tracing import built_outside_graph
from framework.inference.any_family import square_cells, usual_family
from framework.inference.arrays import as_tensor
from framework.inference.describing import Given, Matched, needs_of, view_of_history
from framework.inference.labelled import describe_labelled, order_of_labelled, read_labelled
from framework.inference.matching import Matching, spec_for
from framework.inference.points import PointMatch, PointOrder, match_points
from framework.models.model import Model
from framework.models.view import FamilyView


class Labels(NamedTuple):
    """What an xarray says besides the values of the history."""

    xarray: Any
    given: Given
    matching: Matching
    batch: Batch  # all that it holds, in the model's terms
    frames: range  # those that are taken, a step of the model apart

    def times(self, sample: int) -> np.ndarray:
        """The times of the frames that are taken, in the xarray's units."""
        return self.given.times_near(sample, 0, 0)[0][self.frames]


@dataclass
class History:
    """The given frames in a model's terms, and how the user has laid them out."""

    view: FamilyView
    domain: Domain
    values: Tensor  # (batch, time, field, *space)
    order: PointOrder | None = None  # from the user's layout, in which plain arrays and the forecast are too
    judged: Collection[str] = ()  # the axes whose boundaries nobody has stated
    notices: list[Notice] = field(default_factory=list)
    labels: Labels | None = None

    @property
    def unread(self) -> int:
        """How many frames lie before those that the model reads."""
        return self.values.shape[1] - self.view.window

    def restored(self, frames: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        """Frames (batch, time, field, *space) and their error (batch, time, field) in the user's layout and units."""
        frames = self.order.to_data(frames).contiguous() if self.order else frames
        if not self.labels:
            return frames, error
        frames = self.labels.matching.in_data_units(frames)
        error = self.labels.matching.in_data_units(error, are_differences=True)
        return self.in_users_order(frames), self.in_users_order(error)

    def in_users_order(self, values: Tensor) -> Tensor:
        """Values (batch, time, field, …) with their fields in the user's order, for a model that takes any family."""
        if not (self.labels and self.view.takes_any_family):
            return values
        return values[:, :, [self.view.description.fields.index(name) for name in self.labels.given.description.fields]]


def labelled_history(model: Model, data: Any, family: str | None, domain: Domain | None) -> History:
    """An xarray goes by its names, units and coordinates."""
    usual = None if model.takes_any_family else usual_family(model, family)
    axes = domain or (usual and usual.domain)
    described = describe_labelled(data, needs_of(model), len(axes.shape) if axes else None, domain)
    matched = Matched(model, described, family, "family=")
    given, matching = matched.given, matched.matching
    is_steady = matched.spec.description.steady
    stride, length = matching.time.stride, given.lengths[0]
    frames = range(0 if is_steady else (length - 1) % stride, length, stride)
    batch = read_labelled(given, matching, frames)
    values = torch.from_numpy(batch.fields[:, :0] if is_steady else batch.fields)
    view = matched.view(values.shape[1])
    _require_frames(values, view)
    order = order_of_labelled(given, matching, keeps_axes=model.takes_any_family)
    notices = matched.notices + matching.time.unevenness(batch.intervals[:, values.shape[1] - view.window :])
    labels = Labels(data, given, matching, batch, frames)
    return History(view, view.seen_as(matching.domain), values, order, given.judged, notices, labels)


def plain_history(model: Model, values: Tensor, family: str | None, domain: Domain | None) -> History:
    """An array is taken to be in the model's units and order of fields; and with no `domain`, on its domain."""
    if model.takes_any_family:
        description, judged = _description_of(model, values, family, domain)
        spec = spec_for(model, description, family, "family=")
        domain = description.domain
    else:
        spec, judged = model.view(family).spec, ()
    view = view_of_history(model, spec, values.shape[1] if values.ndim > 1 else 0)
    _require_frames(values, view)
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
    return Description("the input", domain, numbered("u", count), 1.0, frames), judged


def numbered(name: str, count: int) -> tuple[str, ...]:
    """Names for channels that have none, such as u₀, which can stand in an equation."""
    return tuple(name + "".join("₀₁₂₃₄₅₆₇₈₉"[int(digit)] for digit in str(number)) for number in range(count))


def no_frames(model: Model, family: str | None, domain: Domain | None, samples: int, static: Any) -> Tensor:
    """The history of a steady family: in the size of its static fields, or else for so many `samples`."""
    if model.takes_any_family:
        raise OpmixError("history is None, but this model needs (batch, time, field, *space), with a frame or more.")
    view = model.view(family)
    space = (domain or view.domain).shape
    if static is not None:
        shape = tuple(as_tensor(static, "static").shape)
        if len(shape) != 2 + len(space):
            raise OpmixError(f"static has shape {shape}, but must be (batch, field, *space), with {len(space)} axes.")
        samples, space = shape[0], shape[2:]
    return view.increment.new_empty(samples, 0, len(view.description.fields), *space)


def _require_frames(history: Tensor, view: FamilyView) -> None:
    description = view.description
    axes = len(view.domain.shape)
    has_axes = history.ndim == 3 + axes and len(history) > 0
    if not has_axes or history.shape[1] < view.window or history.shape[2] != len(description.fields):
        raise OpmixError(
            f"history has shape {tuple(history.shape)}, but {description.family} needs (batch, time, field, *space) "
            f"with {view.window} or more frames, the fields {list(description.fields)} and {axes} axes."
        )

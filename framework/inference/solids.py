"""Find the solid among the arguments of `Forecaster.forecast`, hide the history inside it, and give its distance."""

from typing import Any

import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Domain
from data_tools.geometry.solids import LEAST_FRACTION, SOLID_DISTANCE, solid_points
from data_tools.importers.assembly.masks import Mask, meaning_by_name
from framework.bases.tracing import built_outside_graph, can_read_values
from framework.inference.any_family import reads_solid, usual_family
from framework.inference.arrays import as_tensor
from framework.inference.drivers import Driver, driver_of, labelled_driver
from framework.inference.history import History, numbered
from framework.inference.labelled import is_labelled
from framework.inference.solid_distances import distances_to, or_never_measured, with_distance, with_true_boundaries
from framework.models.model import Model


def static_and_frames(
    model: Model, history: History, family: str | None, static: Any, solid: Any, domain: Domain | None
) -> tuple[Driver, Tensor]:
    """The static inputs, with any solid's distance that the model reads; and the frames that it reads, NaN inside."""
    description = history.view.description
    frames = history.values[:, history.unread :]
    names = description.static
    if model.takes_any_family and not history.labels and description.domain.shape and reads_solid(model, family):
        usual = usual_family(model, family)
        names = usual.static if usual else (SOLID_DISTANCE,)
    static, distance = _split(history, static, names, domain) if SOLID_DISTANCE in names else (static, None)
    driver = driver_of(history, "static", static, 0, domain)
    is_solid = None if solid is None else _mask(history, solid, domain).to(frames.device)
    if SOLID_DISTANCE in names:
        if is_solid is None and distance is None and description.steady:
            raise OpmixError(f"{description.family} is steady, and needs solid=, of shape {history.domain.shape} here.")
        if is_solid is not None or distance is None:
            is_solid = frames.new_zeros(len(frames), *frames.shape[3:], dtype=torch.bool) if solid is None else is_solid
            assert is_solid is not None
            distance = distances_to(or_never_measured(is_solid, frames), _true_domain(history))
        is_solid = (distance < 0).to(frames.device)
        if model.takes_any_family:  # whose inputs are those that it is given
            others = driver.names or numbered("static", driver.values.shape[2])
            place = min(names.index(SOLID_DISTANCE), len(others))
            names = (*others[:place], SOLID_DISTANCE, *others[place:])
        driver = Driver(with_distance(driver.values[:, 0], distance, names)[:, None], names=names)
    if is_solid is not None and description.steady and not description.has_solid:
        raise OpmixError(f"The steady {description.family} was trained with no solid. Leave solid= out.")
    return driver, frames if is_solid is None else frames.masked_fill(is_solid[:, None, None], torch.nan)


def as_static(model: Model, family: str | None, solid: Any, samples: int) -> Tensor:
    """A steady family's solid in the shape of static inputs, which says how many samples there are, and their size."""
    axes = len(model.view(family).domain.shape)
    values = as_tensor(solid, "solid")
    values = values.reshape(-1, 1, *values.shape[-axes:])
    return values.expand(samples, *values.shape[1:]) if len(values) == 1 else values


def _true_domain(history: History) -> Domain:
    domains = history.domain, history.view.description.domain
    is_compiled = torch.compiler.is_dynamo_compiling()
    return built_outside_graph(with_true_boundaries, domains) if is_compiled else with_true_boundaries(*domains)


def _split(history: History, static: Any, names: tuple[str, ...], domain: Domain | None) -> tuple[Any, Tensor | None]:
    """The argument `static` without the distance; and that in the model's order, if it or the history has one."""
    place = names.index(SOLID_DISTANCE)
    labels = history.labels
    has_own = labels and (labels.given.description.has_solid or not history.view.description.steady)
    found = torch.from_numpy(labels.batch.static[:, place]) if labels and has_own else None
    if is_labelled(static):
        variables = static if hasattr(static, "data_vars") else static.to_dataset(name=static.name or "values")
        if SOLID_DISTANCE not in variables:
            return static, found
        distance = labelled_driver(history, "static", variables[SOLID_DISTANCE], 0, domain, takes_all=True)
        return variables.drop_vars(SOLID_DISTANCE) if len(names) > 1 else None, distance.values[:, 0, 0]
    values = None if static is None else as_tensor(static, "static")
    if values is None or values.ndim < 2 or values.shape[1] != len(names):
        return values, found
    others = values[:, [at for at in range(len(names)) if at != place]]
    return others if len(names) > 1 else None, _in_model_order(history, values[:, place], "static")


def _mask(history: History, solid: Any, domain: Domain | None) -> Tensor:
    """The argument `solid`, as true values (batch, *space) in the model's order."""
    if isinstance(solid, str):
        raise OpmixError(f"solid={solid!r} must be the mask itself, as an array.")
    if hasattr(solid, "data_vars"):
        raise OpmixError("solid= takes one variable of an xarray.Dataset, such as data['solid'].")
    if is_labelled(solid):
        values = labelled_driver(history, "static", solid.astype("float32"), 0, domain, takes_all=True).values[:, 0, 0]
        if (meaning := meaning_by_name(str(solid.name))) in ("fluid", "distance"):
            return torch.from_numpy(Mask(solid.name, meaning, True).marks(values.numpy()))
    else:
        values = as_tensor(solid, "solid")
        axes = len(history.domain.shape)
        values = values[None] if values.ndim == axes else values.flatten(0, 1) if values.ndim == axes + 2 else values
        values = values.expand(len(history.values), *values.shape[1:]) if values.shape[:1] == (1,) else values
        values = _in_model_order(history, values, "solid")
    if not can_read_values():
        return values >= LEAST_FRACTION
    is_solid = torch.from_numpy(solid_points(values.detach().float().cpu().numpy()))
    if is_solid.flatten(1).all(1).any():
        raise OpmixError("solid= fills the whole domain. Its mask must be true, or 1, only inside the solid.")
    return is_solid


def _in_model_order(history: History, values: Tensor, name: str) -> Tensor:
    in_layout = history.order.to_data(history.values[:0]) if history.order else history.values
    batch, space = len(history.values), tuple(in_layout.shape[3:])
    if not space or tuple(values.shape) != (batch, *space):
        found = f"{name} has {tuple(values.shape)} as its samples and points"
        raise OpmixError(f"{found}, but the history has {batch} sample(s) of {space}.")
    return history.order.to_model(values) if history.order else values

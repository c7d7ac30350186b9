"""Describe data that a model was not trained on, for a model that takes any family."""

import math

import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from data_tools.format.samples import samples_of
from data_tools.format.statistics import Moments, merge_statistics
from data_tools.geometry.domain import Axis, Domain, Grid
from data_tools.trajectory import Description
from framework.bases.tracing import can_read_values
from framework.models.settings import FamilySpec

_ROUGHEST_SEAM = 4.0  # the mean square bend across a periodic axis's ends, over that beside them
_SEAM_POINTS = 4  # on each side


def spec_of_dataset(dataset: Dataset) -> FamilySpec:
    """A dataset's spec. If it has no train split, its first trajectory gives the statistics."""
    description = dataset.description
    statistics = dataset.manifest.statistics
    if not statistics:
        samples = samples_of(dataset[0], description, "train", 0, allow_missing=True)
        statistics = merge_statistics(sample.statistics(description.domain.area_shares()) for sample in samples)
    return FamilySpec(description, statistics)


def unscaled_spec(description: Description) -> FamilySpec:
    """A spec whose statistics leave all values as they are, and find none unfamiliar."""
    names = {group: getattr(description, group) for group in ("fields", "parameters", "static", "forcing")}
    names["increments"] = description.fields
    count_mean_std_and_range = (1.0, 0.0, 1.0, -math.inf, math.inf)
    statistics = {
        group: Moments(*((value,) * len(channels) for value in count_mean_std_and_range))
        for group, channels in names.items()
        if channels
    }
    return FamilySpec(description, statistics)


def description_of(
    history: Tensor | None, static: Tensor | None, forcing: Tensor | None, domain: Domain | None, usual: Domain | None
) -> Description:
    """Describe the arguments of `Forecaster.rollout`.

    With no `domain` they lie on the `usual` one, at their resolution; or else on a grid that is judged from them.
    """
    if history is None or history.ndim < 3 or 0 in history.shape:
        found = "is None" if history is None else f"has shape {tuple(history.shape)}"
        raise OpmixError(f"history {found}, but this model needs (batch, time, field, *space), with a frame or more.")
    _, frames, fields, *space = history.shape
    if domain is None:
        domain = usual.resized(space) if usual and len(usual.shape) == len(space) else _judged_grid(history)
    # A wrong shape is refused later, with the one that is needed.
    statics = 0 if static is None else math.prod(static.shape[1:2])
    forcings = 0 if forcing is None else math.prod(forcing.shape[2:3])
    drivers = (_numbered("static", statics), _numbered("forcing", forcings))
    return Description("the input", domain, _numbered("field", fields), 1.0, frames, (), *drivers)


def _numbered(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name} {number}" for number in range(count))


def _judged_grid(history: Tensor) -> Grid:
    """A grid of square cells, whose axes are periodic where the fields run smoothly on from one end to the other."""
    history = torch.as_tensor(history).detach()
    sizes = history.shape[3:]
    boundaries = ["periodic" if _wraps(history.movedim(3 + axis, -1)) else "open" for axis in range(len(sizes))]
    return Grid(tuple(Axis(str(n), size, float(size), boundaries[n]) for n, size in enumerate(sizes)))


def _wraps(values: Tensor) -> bool:
    """Whether no field of (batch, time, field, …, point) bends more across the ends of the last axis than near them."""
    size = values.shape[-1]
    places = torch.arange(size, device=values.device)
    if can_read_values():  # the ends are the outermost points that have values
        places = places[(~values.isnan()).flatten(0, -2).any(0) | values.isnan().all()]
    turns = torch.arange(-_SEAM_POINTS, _SEAM_POINTS, device=values.device)
    nearest = places[turns % len(places)]
    positions = nearest + size * turns.div(len(places), rounding_mode="floor")
    seam = values[..., nearest].double()
    bends = (seam.diff() / positions.diff()).diff() * 2 / (positions[2:] - positions[:-2])
    bends = bends.square().transpose(0, 2).flatten(1, -2).nanmean(1)  # (field, place)
    across = bends[:, _SEAM_POINTS - 2 : _SEAM_POINTS].sum(1)
    beside = (bends.sum(1) - across) / (_SEAM_POINTS - 2)
    rounding = 1e-12 * seam.square().transpose(0, 2).flatten(1).nanmean(1)
    return bool(((across <= _ROUGHEST_SEAM * beside + rounding) | rounding.isnan()).all())

"""Describe data that a model was not trained on, for a model that takes any family."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, replace

import numpy as np

from data_tools.format.dataset import Dataset
from data_tools.format.samples import samples_of
from data_tools.format.statistics import Moments, merge_statistics
from data_tools.geometry.boundaries import Ends, judged_boundary, repeats_first_point
from data_tools.geometry.domain import Axis, Domain, Grid, Sphere, same_geometry
from data_tools.geometry.solids import SOLID_DISTANCE, without_distance
from data_tools.trajectory import Description
from framework.inference.points import axis_order
from framework.models.model import Model
from framework.models.settings import FamilySpec
from framework.models.view import UNSCALED

_OF_FIELDS = ("fields", "increments", "frame_means", "frame_spreads")  # the statistics with an entry for each field


def usual_family(model: Model, name: str | None) -> Description | None:
    """The family whose conventions some data follow: the one of that name, or else the only one.

    A family for which the model was only given a readout comes before those of its training.
    """
    given = {family: one.description for family, one in model.readouts.items() if family not in model.families}
    if name in given or (len(given) == 1 and name not in model.families):
        return given.get(name or "", next(iter(given.values())))
    if name in model.families or len(model.families) == 1:
        return model.families.get(name or "", next(iter(model.families.values()))).description
    return None


def in_usual_order(model: Model, data: Description, family: str | None) -> Description:
    """The data with their axes in one order and from one start, so that no forecast depends on how they were stored.

    Where their names are those of the `usual_family`, its order holds, for the fields too.
    """
    usual = usual_family(model, family or data.family)
    fields = usual.fields if usual and set(usual.fields) == set(data.fields) else data.fields
    static = without_distance(data.static)
    if reads_solid(model, family or data.family) and data.domain.shape:
        static = data.static if data.has_solid else (*static, SOLID_DISTANCE)
    return replace(data, fields=fields, static=static, domain=usual_domain(data.domain, usual))


def reads_solid(model: Model, family: str | None) -> bool:
    """Whether a model was trained with a solid's distance: in its `usual_family`, or with none of those in any."""
    usual = usual_family(model, family)
    return usual.has_solid if usual else any(spec.description.has_solid for spec in model.families.values())


def usual_domain(domain: Domain, usual: Description | None) -> Domain:
    """The domain with its axes in the order of their names, and its periods from 0; or as in the `usual` family."""
    trained = usual.domain if usual and same_geometry(usual.domain, domain) else None
    if isinstance(domain, Sphere):
        start = trained.first_longitude if isinstance(trained, Sphere) else 0.0
        return replace(domain, first_longitude=_nearest(start, domain.first_longitude, 360 / domain.nlon))
    if not isinstance(domain, Grid):
        return domain
    axes = sorted(domain.axes, key=lambda axis: axis.name)
    starts = [0.0] * len(axes)
    if isinstance(trained, Grid) and sorted(trained.axis_names) == sorted(domain.axis_names):
        axes = [domain.axes[place] for place in axis_order(trained, domain)]
        starts = [axis.origin for axis in trained.axes]
    return Grid(tuple(map(_from_start, axes, starts)))


def _from_start(axis: Axis, start: float) -> Axis:
    is_rolled = axis.periodic and not axis.nodes
    return replace(axis, origin=_nearest(start, axis.origin, axis.spacing)) if is_rolled else axis


def _nearest(target: float, point: float, spacing: float) -> float:
    """The first point from `target` on, among those that lie whole cells from `point`. Rounding is taken out."""
    return target + spacing * (round((point - target) / spacing % 1, 2) % 1)


def spec_of_dataset(dataset: Dataset, description: Description) -> FamilySpec:
    """A dataset's statistics, for its `description` in another order. With no train split, its first trajectory's."""
    stored = dataset.description
    statistics = dataset.manifest.statistics
    if not statistics:
        samples = samples_of(dataset[0], stored, "train", 0, allow_missing=True)
        statistics = merge_statistics(sample.statistics(stored.domain.area_shares()) for sample in samples)
    ordered = {
        group: _by_name(moments, stored.fields, description.fields) if group in _OF_FIELDS else moments
        for group, moments in statistics.items()
        if group != "static"
    }
    if description.static:
        ordered["static"] = _by_name(statistics.get("static"), stored.static, description.static)
    return FamilySpec(description, ordered)


def _by_name(moments: Moments | None, names: Sequence[str], wanted: Sequence[str]) -> Moments:
    """The moments of the `wanted` channels. One that the dataset lacks, as a solid's distance may be, is not scaled."""
    channels = dict(zip(names, zip(*astuple(moments), strict=True), strict=True)) if moments else {}
    return Moments(*zip(*(channels.get(name, UNSCALED) for name in wanted), strict=True))


def square_cells(sizes: Mapping[str, int]) -> Grid:
    """The grid that is taken for values with no coordinates. Its boundaries are yet to be judged."""
    return Grid(tuple(Axis(name, size, float(size), "open", -0.5) for name, size in sizes.items()))


def judged_grids(history: np.ndarray, grid: Grid, judged: Collection[str]) -> tuple[Grid, Grid]:
    """The grid with the boundaries that one history (time, field, *space) suggests along the `judged` axes.

    The second grid is the same without any last point that repeats the first.
    """
    axes: list[Sequence[Axis]] = []
    for place, axis in enumerate(grid.axes):
        is_repeated = False
        if axis.name in judged:
            ends = [Ends(field[None]) for field in np.moveaxis(history, (1, 2 + place), (0, -1))]
            axis = axis.with_boundary(judged_boundary(ends, may_wrap=not axis.nodes))
            is_repeated = axis.periodic and axis.size > 2 and repeats_first_point(ends)
        shorter = replace(axis, size=axis.size - 1, length=axis.length - axis.spacing) if is_repeated else axis
        axes.append((axis, shorter))
    return Grid(tuple(whole for whole, _ in axes)), Grid(tuple(shorter for _, shorter in axes))

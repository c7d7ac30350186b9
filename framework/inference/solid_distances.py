"""Measure the signed distance of a forecast's solids on the model's own domain, also within a traced graph."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Axis, Domain, Grid
from data_tools.geometry.solids import SOLID_DISTANCE, diagonal, faces_along, solid_distance
from data_tools.trajectory import Description
from framework.bases.on_device import constant_like
from framework.bases.tracing import built_outside_graph, can_read_values

_MOST_TRACED = 2**27  # points times the longest axis, which is how many numbers a traced sample needs at once


def or_never_measured(is_solid: Tensor, history: Tensor) -> Tensor:
    """The masks (batch, *space). Where one is empty, the points with no value in (batch, time, field, *space)."""
    if not history.shape[1]:
        return is_solid
    is_missing = (~history.isnan()).flatten(1, 2).sum(1) == 0
    return is_solid | (is_missing & ~_anywhere(is_solid) & _anywhere(~is_missing))


def _anywhere(masks: Tensor) -> Tensor:
    return masks.sum(tuple(range(1, masks.ndim)), keepdim=True) > 0


def with_measured_solids(
    model: Description, static: np.ndarray, fields: np.ndarray, domains: Sequence[Domain]
) -> np.ndarray:
    """A batch's static inputs (sample, 1, field, *space), with the distance measured anew from its sign or from NaN."""
    place = model.static.index(SOLID_DISTANCE)
    masks = or_never_measured(torch.tensor(static[:, 0, place] < 0), torch.tensor(fields)).numpy()
    static = static.copy()
    for sample, (mask, domain) in enumerate(zip(masks, domains, strict=True)):
        static[sample, 0, place] = solid_distance(mask, with_true_boundaries(domain, model.domain))
    return static


def with_distance(static: Tensor, distance: Tensor, names: Sequence[str]) -> Tensor:
    """The other static inputs (batch, field, *space), with a distance (batch, *space) at its place among the names."""
    others = [static[:, place] for place in range(static.shape[1])]
    others.insert(names.index(SOLID_DISTANCE), distance.to(static.device))
    return torch.stack(others, 1)


def with_true_boundaries(domain: Domain, trained: Domain) -> Domain:
    """A domain that wraps round just where that of training does, though model.basis=fourier has hidden its walls."""
    if not (isinstance(domain, Grid) and isinstance(trained, Grid)):
        return domain
    pairs = zip(domain.axes, trained.axes, strict=True)
    return Grid(tuple(replace(axis, boundary=true.boundary) for axis, true in pairs))


def is_traceable(domain: Domain) -> bool:
    """Whether a traced graph can measure distances on a domain."""
    return isinstance(domain, Grid) and math.prod(domain.shape) * max(domain.shape) <= _MOST_TRACED


def distances_to(is_solid: Tensor, domain: Domain) -> Tensor:
    """The `solid_distance` of each of some masks, (batch, *space)."""
    if can_read_values():
        distances = [solid_distance(mask, domain) for mask in is_solid.cpu().numpy()]
        return torch.from_numpy(np.stack(distances)).to(is_solid.device)
    if not (isinstance(domain, Grid) and is_traceable(domain)):
        found = "Under torch.compile and torch.func, a solid's distance cannot be measured on a mesh, a sphere or a"
        raise OpmixError(f"{found} very large grid. Give opmix.solid_distance(mask, domain) as the last of static=.")
    return _traced_distances(is_solid.float(), domain)


def _traced_distances(solid: Tensor, grid: Grid) -> Tensor:
    """The same in plain tensor operations. The least square distance is taken along one axis after another."""
    is_compiled = torch.compiler.is_dynamo_compiling()
    farthest, tables = built_outside_graph(_tables, (grid,)) if is_compiled else _tables(grid)
    nearest = torch.full_like(solid, farthest**2)
    for across, axis in enumerate(grid.axes, 1):
        faces = axis.size - (not axis.periodic)
        is_surface = (solid != solid.roll(-1, across)).narrow(across, 0, faces)
        squares = (~is_surface).to(solid) * farthest**2
        for along, (to_points, to_faces) in enumerate(tables, 1):
            steps = constant_like(solid, to_faces if along == across else to_points)
            squares = (squares.movedim(along, -1).unsqueeze(-2) + steps).amin(-1).movedim(-1, along)
        nearest = torch.minimum(nearest, squares)
    return nearest.sqrt() * (1 - 2 * solid)


def _tables(grid: Grid) -> tuple[float, list[tuple[list[list[float]], ...]]]:
    """The grid's diagonal; and for each axis, the square distances from its points to its points and to its faces."""
    return diagonal(grid), [(_squares(axis, axis.points()), _squares(axis, faces_along(axis))) for axis in grid.axes]


def _squares(axis: Axis, targets: np.ndarray) -> list[list[float]]:
    gaps = abs(axis.points()[:, None] - targets)
    return np.square(np.minimum(gaps, axis.length - gaps) if axis.periodic else gaps).tolist()

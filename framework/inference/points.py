"""Match the points of some data to those of a model, by their positions."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from data_tools.geometry.domain import Axis, Domain, Grid, Sphere
from data_tools.geometry.mesh import Mesh, Meshes
from data_tools.geometry.sides import may_agree
from data_tools.importers.options import MEANINGS
from data_tools.notices import Notice

_SAME_PLACE = 0.02  # of a cell: coordinates are often stored rounded
_SAME_EXTENT = 1.5  # cells: a grid may have its ends at its outermost points, or beyond them
_FULL_CIRCLE = 360
Places = list[int] | None  # an index for each point of an axis; None if each is its own


@dataclass(frozen=True)
class PointOrder:
    """Turns and rolls arrays or tensors (…, *space) from the order of some data to that of a model, and back."""

    axes: tuple[int, ...]  # the place in the data of each of the model's axes
    in_model: tuple[Places, ...]  # on each of the model's axes, where each of the data's points goes
    in_data: tuple[Places, ...]  # and where each of the model's points comes from

    @classmethod
    def of(cls, axes: Sequence[int], in_model: Sequence[np.ndarray]) -> "PointOrder":
        """The order in which the data's points go to the places `in_model`. Two may go to the same."""
        in_data = [np.unique(places, return_index=True)[1] for places in in_model]
        stay = [np.array_equal(places, np.arange(len(places))) for places in in_model]
        there, back = (
            tuple(None if stays else places.tolist() for stays, places in zip(stay, some, strict=True))
            for some in (in_model, in_data)
        )
        return cls(tuple(axes), there, back)

    def to_model(self, values: Any) -> Any:
        """The data's values in the model's order."""
        return _taken(_transposed(values, self.axes), self.in_data)

    def to_data(self, values: Any) -> Any:
        """The model's values in the data's order."""
        return _transposed(_taken(values, self.in_model), [self.axes.index(place) for place in range(len(self.axes))])


def _transposed(values: Any, axes: Sequence[int]) -> Any:
    first = values.ndim - len(axes)
    order = [*range(first), *(first + axis for axis in axes)]
    return values.transpose(order) if isinstance(values, np.ndarray) else values.permute(order)


def _taken(values: Any, places: Sequence[Places]) -> Any:
    for later, some in enumerate(reversed(places)):
        if some is not None:
            values = values[(..., some, *[slice(None)] * later)]
    return values


class PointMatch(NamedTuple):
    """How the points of some data lie on a model's domain."""

    domain: Domain  # that of the data, in the model's order
    order: PointOrder
    notices: list[Notice]


def axis_order(trained: Domain, given: Domain) -> list[int]:
    """The place in the data of each of the model's axes: by name, if the names are the model's, and else in order."""
    wanted, present = ([MEANINGS.get(n.lower(), n.lower()) for n in domain.axis_names] for domain in (trained, given))
    is_by_name = sorted(wanted) == sorted(present) and len(set(wanted)) == len(wanted)
    return [present.index(name) for name in wanted] if is_by_name else list(range(len(present)))


def match_points(
    trained: Domain, given: Domain, judged: Collection[str] = (), takes_any_length: bool = False
) -> PointMatch:
    """Turn and roll a domain to the one of training where that is exact, and warn of what still differs.

    Both have the same geometry and units. The boundaries of the `judged` axes are guesses, which give way.
    """
    if isinstance(trained, Sphere) and isinstance(given, Sphere):
        return _match_sphere(trained, given)
    if isinstance(trained, Mesh) and isinstance(given, Mesh):
        return _match_mesh(trained, given)
    assert isinstance(trained, Grid) and isinstance(given, Grid)
    order = axis_order(trained, given)
    notices = []
    if order != sorted(order):
        text = f"The axes ({', '.join(given.axis_names)}) are put in the order ({', '.join(trained.axis_names)})."
        notices.append(Notice.note("axes", text))
    axes, in_model = [], []
    for wanted, place in zip(trained.axes, order, strict=True):
        axis = given.axes[place]
        axis = axis.with_boundary(wanted.boundary) if axis.name in judged else axis
        if axis.periodic == wanted.periodic and not may_agree(axis.boundary, wanted.boundary):
            text = f"{axis.name} is {axis.boundary} in the data, but the model takes it as {wanted.boundary}."
            notices.append(Notice.warning("domain", text))
        axis, places = _aligned(wanted, axis)
        if places[0]:
            notices.append(Notice.note("axes", f"The periodic {axis.name} is rolled to start at {axis.origin:g}."))
        if difference := _difference(wanted, axis, takes_any_length):
            notices.append(Notice.warning("domain", f"{axis.name} {difference}"))
        axes.append(axis)
        in_model.append(places)
    return PointMatch(Grid(tuple(axes)), PointOrder.of(order, in_model), notices)


def _aligned(trained: Axis, given: Axis) -> tuple[Axis, np.ndarray]:
    """The axis as near to that of training as its own points allow, and the place on it of each of those."""
    places = np.arange(given.size)
    if MEANINGS.get(given.name.lower()) == "longitude":
        turn = _FULL_CIRCLE * round((trained.origin - given.origin) / _FULL_CIRCLE)
        nodes = given.nodes and tuple(node + turn for node in given.nodes)
        given = replace(given, origin=given.origin + turn, nodes=nodes)
    tolerance = _SAME_PLACE * given.spacing
    if trained.periodic and given.periodic and not (trained.nodes or given.nodes):
        if given.size > 2 and abs(given.length - given.spacing - trained.length) <= tolerance:  # the first point again
            given = replace(given, size=given.size - 1, length=given.length - given.spacing)
        shift = _cells_to(trained.origin, given.origin, given.spacing)
        shift *= abs(given.length - trained.length) <= given.spacing / 2
        given = replace(given, origin=given.origin + shift * given.spacing)
        places = (places - shift) % given.size
    is_alike = (given.size, given.periodic) == (trained.size, trained.periodic)
    if is_alike and np.abs(given.points() - trained.points()).max() <= _SAME_PLACE * np.diff(trained.points()).min():
        return replace(trained, name=given.name), places
    return given, places


def _cells_to(target: float, start: float, spacing: float) -> int:
    """The whole cells from `start` to the point nearest to `target`. Of two that are as near, it takes the later."""
    return math.ceil((target - start) / spacing - 0.5 + _SAME_PLACE)


def _difference(trained: Axis, given: Axis, takes_any_length: bool) -> str | None:
    """How an aligned axis differs from that of training, in words, by the first cause that holds."""
    cell = max(trained.spacing, given.spacing)
    if trained.periodic != given.periodic:
        return f"is {given.boundary} in the data, but the model takes it as {trained.boundary}."
    if abs(trained.length - given.length) > _SAME_EXTENT * cell:
        length = f"has length {given.length:g} in the data, but the model takes it as {trained.length:g}."
        return None if takes_any_length else f"{length} Cut the data to the region of training, or fine-tune the model."
    if abs(trained.origin - given.origin) > _SAME_EXTENT * cell:
        extent, trained_extent = ("{:g} to {:g}".format(*axis.points()[[0, -1]]) for axis in (given, trained))
        return f"runs from {extent} in the data, which is another region than that of training, {trained_extent}."
    if trained.nodes or given.nodes:
        taken, found = (_shares_along(axis) for axis in (trained.resized(given.size), given))
        allowed = 0.1 if trained.size == given.size else 0.5
        if np.abs(taken - found).max() > allowed / min(trained.size, given.size):
            spacings = ["unevenly" if axis.nodes else "evenly" for axis in (given, trained)]
            other = "in another way" if spacings[0] == spacings[1] else spacings[1]
            return (
                f"has its points spaced {spacings[0]}, and those of training were spaced {other}. "
                "The model may err more on them. Check it, or interpolate the data to the points of training."
            )
    return None


def _shares_along(axis: Axis) -> np.ndarray:
    points = axis.points()
    return (points - points[0]) / np.ptp(points)


def _match_sphere(trained: Sphere, given: Sphere) -> PointMatch:
    spacing = _FULL_CIRCLE / given.nlon
    shift = _cells_to(trained.first_longitude, given.first_longitude, spacing)
    offset = given.first_longitude + shift * spacing - trained.first_longitude
    is_exact = abs(offset) <= _SAME_PLACE * spacing
    notices = []
    if shift % given.nlon:
        start = trained.first_longitude + offset
        notices.append(Notice.note("axes", f"The longitudes are rolled to start at {start:g}°."))
    if given.nlon == trained.nlon and not is_exact:
        text = f"the longitudes lie {offset:g}° east of those of training. The model takes them point for point."
        notices.append(Notice.warning("domain", text))
    domain = replace(given, first_longitude=trained.first_longitude + offset * (not is_exact))
    places = [np.arange(given.nlat), (np.arange(given.nlon) - shift) % given.nlon]
    return PointMatch(domain, PointOrder.of((0, 1), places), notices)


def _match_mesh(trained: Mesh, given: Mesh) -> PointMatch:
    """Take a mesh that has the points of training, in any order, as that of training. Any other is taken as it is."""
    from scipy.spatial import KDTree

    places = np.arange(*given.shape)
    if given != trained and given.shape == trained.shape and not isinstance(trained, Meshes):
        distances, nearest = KDTree(trained.positions).query(given.positions)
        if distances.max() <= 1e-6 * np.ptp(trained.positions, axis=0).max() and len(set(nearest)) == len(places):
            return PointMatch(trained, PointOrder.of((0,), [nearest]), [])
    return PointMatch(given, PointOrder.of((0,), [places]), [])

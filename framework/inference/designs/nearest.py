"""Make the state from which a design starts, out of the nearest training state; and say if none is near."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Domain, Grid, Sphere
from data_tools.geometry.resampling import positions_of, resampled
from data_tools.geometry.solids import SOLID_DISTANCE
from data_tools.notices import Notice
from data_tools.trajectory import Description, Trajectory
from framework.inference.designs.design import Design
from framework.inference.designs.moving import moved_to
from framework.inference.familiarity import UNFAMILIAR
from framework.models.starts import design_coordinates, design_values

_MARGIN = 0.15  # of the range of a solid's measure: a new draw falls a little outside what a few had
_MARGIN_OF_SIZE = 0.1


def start_for(design: Design, states: Sequence[Trajectory], family: Description) -> tuple[Trajectory, list[Notice]]:
    """The nearest of some states, with a design's parameters and static inputs, and on its domain."""
    given = design.geometry.static
    missing = [name for name in family.static if name not in given]
    if not states:
        if lacking := missing or ["a mesh"] * (family.has_own_meshes and not design.geometry.mesh):
            raise OpmixError(f"The steady {family.family} needs {', '.join(lacking)}. Give the design a geometry.")
        static = np.stack([given[name] for name in family.static]) if family.static else None
        blank = np.zeros((1, len(family.fields), *(design.geometry.mesh or family.domain).shape), np.float32)
        return Trajectory(blank, design.params, static=static, mesh=design.geometry.mesh), []

    state = states[_nearest(design, states, family)]
    old_domain = state.mesh or family.domain
    domain = design.geometry.mesh or old_domain
    fields = resampled(state.fields, old_domain, domain)
    static, forcing = (
        None if one is None else resampled(one, old_domain, domain) for one in (state.static, state.forcing)
    )
    notices = _of_missing(missing, states, family, has_mesh=design.geometry.mesh is not None)
    if static is not None:
        old = dict(zip(family.static, static, strict=True))
        static = np.stack([given.get(name, old[name]) for name in family.static]).astype(np.float32)
        if SOLID_DISTANCE in given:
            solid = given[SOLID_DISTANCE] < 0
            fields = moved_to(fields, old[SOLID_DISTANCE] < 0, solid, domain)
            notices += _of_solid(solid, domain, states, family)
    if not family.steady:
        own = ", ".join(f"{name} = {value:g}" for name, value in state.params.items())
        notices.insert(0, Notice.note("start", f"It starts from a training state{f' with {own}' * bool(own)}."))
    mesh = design.geometry.mesh or state.mesh
    return replace(state, fields=fields, params=design.params, static=static, forcing=forcing, mesh=mesh), notices


def _nearest(design: Design, states: Sequence[Trajectory], family: Description) -> int:
    """The number of the state that is nearest by the parameters, and by those static inputs that the design gives."""
    given = design.geometry.static
    places = [family.static.index(name) for name in given]
    compared = replace(family, static=tuple(given))
    designs = [design_values(one.params, places and np.asarray(one.static)[places], compared) for one in states]
    points = design_coordinates([*designs, design_values(design.params, list(given.values()), compared)])
    return int(np.square(points[:-1] - points[-1]).sum(1).argmin())


def _of_missing(missing: list[str], states: Sequence[Trajectory], family: Description, has_mesh: bool) -> list[Notice]:
    """A warning of the inputs that a design lacks, if they were not always the same in training."""
    varying = ["mesh"] if family.has_own_meshes and not has_mesh else []
    for name in missing:
        first, *others = (np.asarray(state.static)[family.static.index(name)] for state in states)
        if not all(np.array_equal(first, other, equal_nan=True) for other in others):
            varying.append("solid" if name == SOLID_DISTANCE else name)
    text = f"The design gives no {', '.join(varying)}, so it has that of the nearest training state."
    return [Notice.warning("missing_input", text)] if varying else []


def _of_solid(solid: np.ndarray, domain: Domain, states: Sequence[Trajectory], family: Description) -> list[Notice]:
    """A warning if a solid's size, place or width is unlike those of all the states."""
    solids = [np.asarray(state.static)[family.static.index(SOLID_DISTANCE)] < 0 for state in states]
    known = [dict(_measures(one, state.mesh or family.domain)) for one, state in zip(solids, states, strict=True)]
    size = float(np.median([measures["share of the domain"] for measures in known]))
    always = 0 if family.has_own_meshes else domain.area_shares()[np.all(solids, 0)].sum()
    varying = 1 - always / size if size else 0  # the walls of a channel would hide a change of its body
    positions = positions_of(domain)
    cell = np.ptp(positions, axis=0).max() / len(positions) ** (1 / positions.shape[1])
    for name, value in _measures(solid, domain):
        trained = [measures[name] for measures in known if name in measures] or [value]
        rounding = varying * (_MARGIN_OF_SIZE * size if name == "share of the domain" else cell / 2)
        margin = _MARGIN * np.ptp(trained) + rounding + 1e-6 * abs(value)
        if not min(trained) - margin <= value <= max(trained) + margin:
            found = f"The solid's {name} is {value:.3g}, but the training states have {min(trained):.3g}"
            return [Notice.warning(UNFAMILIAR, f"{found} to {max(trained):.3g}. The prediction may be far off.")]
    return []


def _measures(solid: np.ndarray, domain: Domain) -> Iterator[tuple[str, float]]:
    """A solid's size; and its centre and its radius of gyration along each axis that does not wrap."""
    shares = domain.area_shares()[solid]
    yield "share of the domain", float(shares.sum())
    if not shares.sum() or isinstance(domain, Sphere):
        return
    names = [None if axis.periodic else axis.name for axis in domain.axes] if isinstance(domain, Grid) else "xyz"
    for name, positions in zip(names, positions_of(domain)[solid.ravel()].T, strict=False):
        if name:
            centre = np.average(positions, weights=shares)
            yield f"centre in {name}", float(centre)
            yield f"radius of gyration in {name}", float(np.average((positions - centre) ** 2, weights=shares) ** 0.5)

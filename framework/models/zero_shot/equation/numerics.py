"""Choose how a system is discretised: where the search starts, and what else the data's own solver may have done."""

import math
from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor

from data_tools.geometry.domain import Grid
from framework.bases.reflected_calculus import OPEN, End, Ends, Resolution
from framework.models.zero_shot.equation.ends import judged_ends
from framework.models.zero_shot.equation.record import Record
from framework.models.zero_shot.equation.system import Numerics

_EMPTY = 1e-12  # of the power: modes with less hold only rounding
_FIRST_POINTS = {1: 512, 2: 72, 3: 24}  # along an axis, by dimension: the search starts on no more
_MOST_POINTS = {1: 1024, 2: 512, 3: 128}
_MOST_REFINED_POINTS = 2 * 128**2
_CUT = 0.6  # of the modes: data that end beyond this were cut by their solver, and are not merely smooth
_ROOM = 1.15  # for shorter waves than smooth data have
_TWO_THIRDS = 2 / 3 - 1e-3


def first_numerics(record: Record) -> tuple[Numerics, bool]:
    """The discretisation with which a search starts, and whether the walls act as a source."""
    grid = record.view.domain
    if not isinstance(grid, Grid) or any(axis.nodes for axis in grid.axes):
        return Numerics(grid), False
    ends, has_source = judged_ends(record.frames[:, : record.given].numpy(), grid)
    numerics = Numerics(
        grid, _with_rates(ends, record), tuple(Resolution(_most(grid, axis.size, _MOST_POINTS)) for axis in grid.axes)
    )
    contents, faint = (_content(numerics, record.frames[:, : record.given], share) for share in (_EMPTY, 100 * _EMPTY))
    is_smooth = all(content < 0.95 and content > other for content, other in zip(contents, faint, strict=True))
    resolutions = []
    for axis, content in zip(grid.axes, contents, strict=True):
        modes = min(content * (_ROOM if is_smooth or content < _CUT else 1), _most(grid, axis.size, _FIRST_POINTS))
        resolutions.append(Resolution(modes, min(1.5 * modes, 1)))
    return replace(numerics, resolutions=tuple(resolutions), is_smooth=is_smooth), has_source


def _most(grid: Grid, size: int, limits: dict[int, int]) -> float:
    return min(limits.get(len(grid.axes), 8) / size, 1.0)


def _content(numerics: Numerics, frames: Tensor, share: float = _EMPTY) -> list[float]:
    """For each axis, the share of its modes up to which the frames hold more than a `share` of their power."""
    calculus = numerics.calculus
    power = numerics.analyse(frames).double().square()
    shares = []
    for place, (wavenumbers, spacing) in enumerate(zip(calculus.wavenumbers, calculus.spacings, strict=True)):
        fineness, order = (wavenumbers.flatten().double() * spacing / math.pi).sort()
        by_mode = power.movedim((1, 3 + place), (0, 1)).flatten(2).sum(2)[:, order]
        beyond = by_mode.flip(1).cumsum(1).flip(1)
        is_held = (beyond > share * beyond[:, :1]).any(0)
        highest = float(fineness[is_held].max()) if is_held.any() else 0.0
        shares.append(min(max(highest + 1e-4, 8 / numerics.domain.shape[place]), 1.0))
    return shares


def with_room(numerics: Numerics) -> Numerics:
    """The discretisation of a forecast, in which smooth data may grow rougher."""
    if not numerics.is_smooth or numerics.has_differences:
        return numerics
    room = 2.5 if len(numerics.resolutions) == 1 else 1.5
    modes = (
        min(room * one.modes, max(one.modes, _MOST_POINTS[1] / size), 1)
        for one, size in zip(numerics.resolutions, numerics.domain.shape, strict=True)
    )
    return replace(numerics, resolutions=tuple(Resolution(one, 1.5 * one) for one in modes))


def finer_numerics(numerics: Numerics, record: Record) -> Iterator[Numerics]:
    """Discretisations with more modes: up to all that the data have, or beyond the given points if those are few."""
    grid = numerics.domain
    if not (numerics.resolutions and isinstance(grid, Grid)) or numerics.is_refined:
        return
    whole = tuple(Resolution(_most(grid, axis.size, _MOST_POINTS)) for axis in grid.axes)
    contents = _content(replace(numerics, resolutions=whole, has_differences=False), record.frames[:, : record.given])
    if any(own.modes < content for own, content in zip(numerics.resolutions, contents, strict=True)):
        modes = (min(2 * own.modes, content) for own, content in zip(numerics.resolutions, contents, strict=True))
        yield replace(numerics, resolutions=tuple(Resolution(one, min(1.5 * one, 1)) for one in modes))
    elif max(contents) > 0.9 and math.prod(grid.shape) * 2 ** len(grid.axes) <= _MOST_REFINED_POINTS:
        for modes_beyond in (2 * _TWO_THIRDS, 2.0):
            yield Numerics(grid, numerics.ends, (Resolution(modes_beyond, 2.0),) * len(grid.axes))


def other_ends(numerics: Numerics, record: Record) -> Iterator[Numerics]:
    """Discretisations with the likeliest wall at every end, and with all ends open."""
    if numerics.ends is None or not isinstance(grid := numerics.domain, Grid):
        return
    walls, _ = judged_ends(record.frames[:, : record.given].numpy(), grid, may_be_open=False)
    choices = _with_rates(walls, record), tuple(ends and (End(OPEN), End(OPEN)) for ends in walls)
    yield from (replace(numerics, ends=ends) for ends in choices if ends != numerics.ends)


def _with_rates(ends: tuple[Ends, ...], record: Record) -> tuple[Ends, ...]:
    """The ends, with any rates held where their fields are."""

    def extended(end: End) -> End:
        return end._replace(odd=(*end.odd, *(record.given + field for field in end.odd if record.is_second_order)))

    return tuple(pair and (extended(pair[0]), extended(pair[1])) for pair in ends)


def other_numerics(numerics: Numerics) -> Iterator[Numerics]:
    """Discretisations with the same modes: by differences, or with products aliased, padded or cut to two thirds."""
    if numerics.is_refined or not any(one.points >= 1 for one in numerics.resolutions):
        return
    plain = [Resolution(one.modes, min(one.points, 1)) for one in numerics.resolutions]
    choices = [plain, [one._replace(points=1.5 * one.modes) for one in plain]]
    if max(one.modes for one in plain) > 0.7:
        cuts = ({"results": _TWO_THIRDS}, {"results": _TWO_THIRDS, "factors": _TWO_THIRDS})
        choices += [[one._replace(**cut) for one in plain] for cut in cuts]
    others = [replace(numerics, resolutions=tuple(choice), has_differences=False) for choice in choices]
    others.insert(0, replace(others[0], has_differences=True))
    yield from (other for other in others if other != numerics)

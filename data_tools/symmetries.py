"""Changes that take a family's solutions to other solutions, each written as text.

    x=-x, u=-u               a mirror, which turns the field u round
    x=y, y=x, u=v, v=u       a transposition
    x=-x+0.25                a mirror, and a shift by a quarter of a periodic axis
    x=x+s, y=y-s             a shift by any number of cells along the diagonal

A bounded axis is mirrored about its middle, and a periodic one about its first point.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError, suggestion
from data_tools.geometry.domain import Grid, Sphere
from data_tools.trajectory import Description, Trajectory

_GROUPS = ("fields", "static", "forcing")
_AXIS_RULE = re.compile(r"(-?)\s*(.+?)(?:\s*([+-])\s*(s|\d*\.?\d+))?")


class _AxisMap(NamedTuple):
    """Along one axis, the new point i is the old point sign × i + offset + slide × s of the axis `source`."""

    source: int
    sign: int = 1
    offset: int = 0
    slide: int = 0


class Symmetry:
    """One change of a family's axes and fields, parsed from its text and checked against the description."""

    def __init__(self, text: str, description: Description) -> None:
        self._description = description
        self._axes = description.domain.axis_names if isinstance(description.domain, Grid | Sphere) else ()
        try:
            rules = self._rules(text)
            self._maps = [self._axis_map(axis, rules.get(name, name)) for axis, name in enumerate(self._axes)]
            _require_each_once([self._axes[each.source] for each in self._maps])
            self._channels = {group: _channels(getattr(description, group), rules) for group in _GROUPS}
        except OpmixError as error:
            raise OpmixError(f"The symmetry {text!r} of {description.family} is refused: {error}") from None

    def random_steps(self, random: np.random.Generator) -> int:
        """Draw `steps` for `apply`, so that a shift goes any distance, and anything else acts half of the time."""
        sizes = [self._description.domain.shape[each.source] for each in self._maps if each.slide]
        return int(random.integers(max(sizes, default=2)))

    def apply(self, trajectory: Trajectory, steps: int = 1) -> Trajectory:
        """The trajectory after the change, with `steps` as the s of the rules. With 0, nothing changes."""
        groups = [group for group in _GROUPS if getattr(trajectory, group) is not None] if steps else []
        moved = {group: self._move(getattr(trajectory, group), group, steps) for group in groups}
        return replace(trajectory, **moved)  # type: ignore[arg-type]

    def _move(self, values: np.ndarray, group: str, steps: int) -> np.ndarray:
        first = values.ndim - len(self._description.domain.shape)  # the first axis of space
        sources, signs = self._channels[group]
        values = values.take(sources, first - 1) * signs.reshape(-1, *[1] * (values.ndim - first))
        for each in self._maps:
            if each != _AxisMap(each.source):
                points = each.sign * np.arange(values.shape[first + each.source]) + each.offset + each.slide * steps
                values = values.take(points, first + each.source, mode="wrap")
        return values.transpose(*range(first), *(first + each.source for each in self._maps)) if self._maps else values

    def _rules(self, text: str) -> dict[str, str]:
        """The right side of each rule, by the axis or field on its left."""
        pairs = [[side.strip() for side in rule.split("=")] for rule in text.split(",")]
        if any(len(pair) != 2 or not all(pair) for pair in pairs):
            raise OpmixError("it must be of the form x=-x,u=-u.")
        known = [*self._axes, *(name for group in _GROUPS for name in getattr(self._description, group))]
        for name, _ in pairs:
            if name not in known:
                raise OpmixError(f"{name} is neither an axis nor a field. {suggestion(name, known)}")
        _require_each_once([name for name, _ in pairs])
        return {pair[0]: pair[1] for pair in pairs}

    def _axis_map(self, axis: int, rule: str) -> _AxisMap:
        """Parse the right side of one axis's rule, such as -x+0.25, and refuse one that does not fit the domain."""
        domain = self._description.domain
        name = self._axes[axis]
        match = _AXIS_RULE.fullmatch(rule)
        if match is None or match[2] not in self._axes:
            raise OpmixError(f"{name}={rule} must name one of the axes {', '.join(self._axes)}.")
        mirrors, source_name, operator, distance = match.groups()
        source = self._axes.index(source_name)
        if isinstance(domain, Grid):
            this, other = (replace(domain.axes[index], name="", origin=0.0) for index in (axis, source))
            if this.nodes and rule != name:
                raise OpmixError(f"the points along {name} are uneven.")
        if source != axis and not (isinstance(domain, Grid) and this == other):
            raise OpmixError(f"{name} and {source_name} differ in their points, length or boundary.")
        if mirrors and isinstance(domain, Grid) and len(set(this.sides)) > 1:
            raise OpmixError(f"a mirror would swap the sides of {name}, which are {' and '.join(this.sides)}.")
        wraps = domain.axes[axis].periodic if isinstance(domain, Grid) else name == "longitude"
        if distance and not wraps:
            raise OpmixError(f"{name} is not periodic, so nothing can shift along it.")
        unshifted = _AxisMap(source, -1, 0 if wraps else -1) if mirrors else _AxisMap(source)
        direction = 1 if operator == "+" else -1
        if distance == "s":
            return unshifted._replace(slide=direction)
        cells = float(distance or 0) * domain.shape[axis]
        if abs(cells - round(cells)) > 1e-6:
            raise OpmixError(f"{distance} of {domain.shape[axis]} points is no whole number of them.")
        return unshifted._replace(offset=unshifted.offset + direction * round(cells))


def symmetries_of(description: Description) -> list[Symmetry]:
    """Parse all the symmetries that a description lists, and refuse any that does not fit it."""
    return [Symmetry(text, description) for text in description.symmetries]


def _channels(names: Sequence[str], rules: dict[str, str]) -> tuple[list[int], np.ndarray]:
    """For each channel of a group, the channel that it comes from, and its sign."""
    values = [rules.get(name, name) for name in names]
    sources = [value if value in names else value.removeprefix("-").strip() for value in values]
    for name, value, source in zip(names, values, sources, strict=True):
        if source not in names:
            raise OpmixError(f"{name}={value} must name one of {', '.join(names)}.")
    _require_each_once(sources)
    return list(map(names.index, sources)), np.array([1 if value in names else -1 for value in values], np.float32)


def _require_each_once(names: Sequence[str]) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise OpmixError(f"{twice[0]} stands twice on one side.")

"""The boundaries of The Well's files. `bc_type` only says wall, open or periodic; a group's name may say more."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from data_tools.importers.containers.archive import Archive, Stored

GROUP = "boundary_conditions/"
_BOTH = frozenset({0, -1})


class _Condition(NamedTuple):
    name: str
    kind: str
    ends: frozenset[int]  # of one axis: 0, −1 or both
    fields: frozenset[str]  # none stands for all


def names_in(value: Any) -> list[str]:
    """The names in an attribute, which may be a list of them or just one."""
    return [value] if isinstance(value, str) else list(map(str, value))


def boundaries_of(archive: Archive, axes: Sequence[str], notes: list[str]) -> dict[str, str]:
    """The boundary of each axis that the file gives one. It is open if its ends or its fields differ in theirs."""
    found: dict[str, list[_Condition]] = {}
    for path, attrs in archive.attrs.items():
        if path.startswith(GROUP) and "bc_type" in attrs:
            name = path.removeprefix(GROUP)
            kind = _kind(name, attrs)
            along = names_in(attrs.get("associated_dims", ()))
            fields = frozenset(names_in(attrs.get("associated_fields", ())))
            for axis in along:
                if ends := _ends(archive.arrays.get(f"{path}/mask"), along, axis, kind):
                    found.setdefault(axis, []).append(_Condition(name, kind, ends, fields))
            if kind != "periodic" and (len(along) != 1 or not ends):
                notes.append(f"The boundary {name} is not just the ends of an axis, and its mask is left out.")
            if f"{path}/values" in archive.arrays:
                notes.append(f"The values on the boundary {name} are left out.")
    return {axis: _boundary(axis, found[axis], notes) for axis in axes if axis in found}


def _kind(name: str, attrs: Mapping[str, Any]) -> str:
    """What opmix calls a condition. An open boundary lets waves out, even if by a condition of Neumann's."""
    words = re.sub("[^a-z]", "", f"{attrs['bc_type']} {name}".lower())
    if words.startswith(("periodic", "open")):
        return "periodic" if words.startswith("periodic") else "open"
    if "dirichlet" in words or "noslip" in words:
        return "zero_value"
    return "zero_flux" if words.startswith(("wall", "neumann")) else "open"


def _ends(mask: Stored | None, along: Sequence[str], axis: str, kind: str) -> frozenset[int]:
    """The ends of an axis that a condition covers whole. Over several axes, it may be an obstacle instead."""
    if kind == "periodic":
        return _BOTH
    if mask is None or mask.ndim < len(along):
        return _BOTH if len(along) == 1 else frozenset()
    place = mask.ndim - len(along) + list(along).index(axis)
    size = mask.shape[place]
    return frozenset(end for end in _BOTH if np.all(mask.cut(place, end % size, end % size + 1).whole()))


def _boundary(axis: str, conditions: Sequence[_Condition], notes: list[str]) -> str:
    """The one kind of an axis's conditions, with a note unless it is sure to hold for every field at both ends."""
    kinds = {condition.kind for condition in conditions}
    names = ", ".join(condition.name for condition in conditions)
    if len(kinds) > 1 or (kinds != {"open"} and frozenset().union(*(one.ends for one in conditions)) != _BOTH):
        notes.append(f"The boundary of {axis} ({names}) differs by end or by field, and is taken as open (--boundary).")
        return "open"
    (kind,) = kinds
    if kind == "zero_value":
        notes.append(f"{axis} has walls that hold values fixed ({names}): zero_value, for all fields (--boundary).")
    elif kind == "zero_flux":
        said = "Neumann's condition" if "neumann" in names.lower() else "no stated kind"
        notes.append(f"{axis} has walls of {said} ({names}): zero_flux, for all fields (--boundary).")
    if kind != "open" and all(condition.fields for condition in conditions):
        fields = sorted(frozenset().union(*(condition.fields for condition in conditions)))
        notes.append(f"The file states the boundary of {axis} only for {', '.join(fields)}.")
    return kind

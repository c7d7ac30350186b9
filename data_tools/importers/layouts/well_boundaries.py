"""The boundaries of The Well's files. `bc_type` only says wall, open or periodic; a group's name may say more."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from data_tools.geometry.sides import boundary_text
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
    """The boundary of each axis that the file gives one. A side is open if its fields differ in theirs."""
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
            is_obstacle = (
                _is_wall(attrs) and along == list(axes) and len(axes) > 1 and _inner_walls(archive, path).any()
            )
            if kind != "periodic" and (len(along) != 1 or not ends) and not is_obstacle:
                notes.append(f"The boundary {name} is not just the ends of an axis, and its mask is left out.")
            if f"{path}/values" in archive.arrays:
                notes.append(f"The values on the boundary {name} are left out.")
    return {axis: _boundary(axis, found[axis], notes) for axis in axes if axis in found}


def obstacles_of(archive: Archive, space: Mapping[str, int]) -> np.ndarray | None:
    """The points within the domain that the file marks as walls, if there are any."""
    paths = [
        path
        for path, attrs in archive.attrs.items()
        if path.startswith(GROUP) and _is_wall(attrs) and names_in(attrs.get("associated_dims", ())) == list(space)
    ]
    masks = [_inner_walls(archive, path) for path in paths if len(space) > 1]
    masks = [mask for mask in masks if mask.shape == tuple(space.values()) and mask.any()]
    return np.any(masks, axis=0) if masks else None


def _is_wall(attrs: Mapping[str, Any]) -> bool:
    return str(attrs.get("bc_type", "")).lower().startswith("wall")


def _inner_walls(archive: Archive, path: str) -> np.ndarray:
    """The mask of a condition that is the same at all times, without the rim of the domain where it marks only that."""
    mask = archive.arrays.get(f"{path}/mask")
    if mask is None or mask.ndim != len(names_in(archive.attrs[path]["associated_dims"])) or min(mask.shape) < 3:
        return np.zeros(1, bool)
    is_wall = mask.whole() != 0
    return is_wall & np.pad(is_wall[(slice(1, -1),) * mask.ndim], 1, mode="edge")


def _kind(name: str, attrs: Mapping[str, Any]) -> str:
    """What opmix calls a condition. An open boundary lets waves out, even if by a condition of Neumann's."""
    words = re.sub("[^a-z]", "", f"{attrs['bc_type']} {name}".lower())
    if words.startswith("periodic"):
        return "periodic"
    if flow := re.search("(in|out)(flow|let)", words):
        return f"{flow[1]}flow"
    if words.startswith("open"):
        return "open"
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
    """What an axis's conditions say, with a note unless it is sure to hold for every field at both ends."""
    kinds = {condition.kind for condition in conditions}
    names = ", ".join(condition.name for condition in conditions)
    if len(kinds) > 1 or (kinds != {"open"} and frozenset().union(*(one.ends for one in conditions)) != _BOTH):
        by_side = [{one.kind for one in conditions if end in one.ends} for end in (0, -1)]
        sides = [min(own) if len(own) == 1 and "periodic" not in kinds else "open" for own in by_side]
        boundary = boundary_text(["wall" if side == "zero_flux" else side for side in sides], axis)
        notes.append(f"The boundary of {axis} ({names}) differs by end or by field, and is {boundary} (--boundary).")
        return boundary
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

"""Put the solids of a user's trajectories in their stored form: NaN in the fields, and a signed distance."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.format.lazy import lazily
from data_tools.geometry.solids import SOLID_DISTANCE, inside_solid, solid_distance
from data_tools.trajectory import Description, Trajectory

Splits = Mapping[str, Iterable[Trajectory]]


def any_has_solid(splits: Splits) -> tuple[bool, Splits]:
    """Whether some trajectory has a `solid`; and the splits, whole. Of a generator, only the first is looked at."""
    has_solid = False
    whole: dict[str, Iterable[Trajectory]] = {}
    for split, trajectories in splits.items():
        rest = iter(trajectories)
        seen = list(rest if isinstance(trajectories, list | tuple) else itertools.islice(rest, 1))
        has_solid |= any(one.solid is not None for one in seen)
        whole[split] = itertools.chain(seen, rest)
    return has_solid, whole


def with_stored_solid(trajectory: Trajectory, description: Description, shared: Any, label: str) -> Trajectory:
    """The trajectory as a dataset of this description stores it.

    Its solid is its own; or else that of a distance among its static inputs, the `shared` one, or that of its NaN.
    """
    names = description.static
    if SOLID_DISTANCE not in names:
        if trajectory.solid is not None:
            raise OpmixError(
                f"{label} has a solid, and the dataset has none. To write one with solids, give solid=True."
            )
        return trajectory
    solid, trajectory = trajectory.solid, replace(trajectory, solid=None)
    if solid is not None or trajectory.static is None or len(trajectory.static) != len(names):
        others = tuple(name for name in names if name != SOLID_DISTANCE)
        replace(description, static=others, given_frames=min(description.given_frames, 1)).check(trajectory, label)
        solid = shared if solid is None else solid
        try:
            mask = _never_measured(trajectory.fields) if solid is None else solid
            distance = solid_distance(mask, trajectory.mesh or description.domain)
        except OpmixError as error:
            raise OpmixError(f"{label}: {error}") from None
        static = [] if trajectory.static is None else list(np.asarray(trajectory.static))
        static.insert(names.index(SOLID_DISTANCE), distance)
        trajectory = replace(trajectory, static=np.stack(static))
    return _without_values_inside(trajectory, names)


def _never_measured(fields: np.ndarray) -> np.ndarray:
    """The points that are NaN in every field of every frame."""
    is_missing = np.ones(fields.shape[2:], bool)
    for frame in range(len(fields)):
        if is_missing.any():
            is_missing &= np.isnan(np.asarray(fields[frame : frame + 1])[0]).all(0)
    return is_missing


def _without_values_inside(trajectory: Trajectory, names: Sequence[str]) -> Trajectory:
    is_solid = inside_solid(trajectory.static, names)
    if np.shape(is_solid) != tuple(trajectory.fields.shape[2:]):  # which is refused as it is written
        return trajectory

    def read(group: str, span: range) -> np.ndarray:
        values = np.asarray(getattr(trajectory, group)[span.start : span.stop])
        return np.where(is_solid, np.nan, values) if group == "fields" and values.dtype.kind in "fiub" else values

    return lazily(trajectory, len(trajectory.fields), read)

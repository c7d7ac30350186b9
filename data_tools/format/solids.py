"""Put the solids of a user's trajectories in their stored form: NaN in the fields, and a signed distance."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.format.lazy import lazily
from data_tools.format.manifest import SPLITS
from data_tools.geometry.solids import SOLID_DISTANCE, inside_solid, solid_distance, without_distance
from data_tools.trajectory import Description, Trajectory

Splits = Mapping[str, Iterable[Trajectory]]


def any_has_solid(splits: Splits) -> tuple[bool, Splits]:
    """Whether some trajectory has a `solid`; and the splits, whole.

    Of generators, only the very first trajectory to be written is looked at, so that they run in the same order.
    """
    seen = [one for some in splits.values() if isinstance(some, list | tuple) for one in some]
    for split in [split for split in SPLITS if split in splits][:1]:
        rest = iter(splits[split])
        first = list(itertools.islice(rest, 1))
        seen, splits = seen + first, {**splits, split: itertools.chain(first, rest)}
    return any(one.solid is not None for one in seen), splits


def with_stored_solid(trajectory: Trajectory, description: Description, shared: Any, label: str) -> Trajectory:
    """The trajectory as a dataset of this description stores it.

    Its solid is its own; or else that of a distance among its static inputs, the `shared` one, or that of its NaN.
    """
    names = description.static
    if not description.has_solid:
        if trajectory.solid is not None:
            raise OpmixError(
                f"{label} has a solid, and the dataset has none. To write one with solids, give solid=True."
            )
        return trajectory
    solid, trajectory = trajectory.solid, replace(trajectory, solid=None)
    if solid is not None or trajectory.static is None or len(trajectory.static) != len(names):
        others = without_distance(names)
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

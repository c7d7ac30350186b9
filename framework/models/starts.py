"""Starting states: the last frames of a few training trajectories, from which a new design is run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_tools.format.dataset import Dataset
from data_tools.trajectory import Description, Trajectory

_MOST_CANDIDATES = 64  # trajectories that are looked at
_FEWEST, _MOST = 4, 24  # states of a family
_USUAL_BYTES = 4 * 2**20  # of all of a model's states, unless that leaves too few
_MOST_BYTES = 64 * 2**20
_COMPARED_POINTS = 4096  # of each static input
_WIDE = 10  # a positive parameter that spans this factor is compared by its logarithm


@dataclass(frozen=True, eq=False)
class Starts:
    """One family's starting states. Each has as many frames as the model reads, or one if the family is steady."""

    description: Description
    states: Sequence[Trajectory]

    @property
    def size(self) -> int:
        """Their bytes."""
        return sum(map(_size_of, self.states))


def starts_of(datasets: Mapping[str, Dataset], window: int) -> dict[str, Starts]:
    """The starting states of some train splits, by family, for a model that reads up to `window` frames."""
    chosen = {}
    for family, dataset in datasets.items():
        description = dataset.description

        def last(index: int, count: int, dataset: Dataset = dataset) -> Trajectory:
            length = dataset.entries[index].frames
            return dataset.read(index, max(length - count, 0), length)

        frames = max(min(window, description.given_frames), 1)
        if states := spread_states(description, len(dataset), last, frames, 1 / len(datasets)):
            chosen[family] = Starts(description, states)
    return chosen


def spread_states(
    description: Description, count: int, last: Callable[[int, int], Trajectory], frames: int, share: float = 1
) -> list[Trajectory]:
    """The `last` frames of those among `count` trajectories that best cover their parameters and static inputs.

    They fill at most a `share` of the room for states, so there are none if one is too large.
    """
    channels = frames * len(description.fields + description.forcing) + len(description.static)
    size = 4 * channels * math.prod(description.domain.shape)
    wanted = int(min(max(share * _USUAL_BYTES // size, _FEWEST), _MOST, share * _MOST_BYTES // size))
    if not wanted:
        return []
    looked_at = min(count, _MOST_CANDIDATES) if description.parameters or description.static else 1
    candidates = np.linspace(0, count - 1, looked_at).round().astype(int).tolist()
    designs = (last(index, 1) for index in candidates)
    places = design_coordinates([design_values(one.params, one.static, description) for one in designs])
    chosen = [int(np.square(places - places.mean(0)).sum(1).argmax())]
    distances = np.full(len(places), np.inf)
    while len(chosen) < wanted:  # each next one is the farthest from all before it
        distances = np.minimum(distances, np.square(places - places[chosen[-1]]).sum(1))
        if not distances.any():
            break
        chosen.append(int(distances.argmax()))
    return [last(candidates[place], frames) for place in sorted(chosen)]


def design_values(params: Mapping[str, float], static: Any, description: Description) -> list[np.ndarray]:
    """What tells one design from another: each parameter, and each static input at some of its points."""
    values = [np.array([params[name]], float) for name in description.parameters]
    for channel in static if description.static else ():
        if description.has_own_meshes:  # no two have the same points
            values.append(np.nanquantile(channel, np.linspace(0, 1, 9)))
        else:
            stride = math.ceil((channel.size / _COMPARED_POINTS) ** (1 / max(channel.ndim, 1)))
            values.append(np.ravel(channel[(slice(None, None, stride),) * channel.ndim]).astype(float))
    return values


def design_coordinates(designs: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """The `design_values` of some designs as points (design, coordinate), in which each input has a spread of one."""
    columns = [np.zeros((len(designs), 1))]
    for values in map(np.stack, zip(*designs, strict=True)):
        values = np.nan_to_num(values)
        if values.shape[1] == 1 and values.max() > _WIDE * values.min() > 0:
            values = np.log(values)
        values = values - values[0]  # so that what is the same in all is exactly zero
        columns.append(values / (math.sqrt(values.var(0).sum()) or 1))
    return np.hstack(columns)


def _size_of(state: Trajectory) -> int:
    of_mesh = (state.mesh.positions, state.mesh.cells) if state.mesh else ()
    return sum(array.nbytes for array in (state.fields, state.static, state.forcing, *of_mesh) if array is not None)

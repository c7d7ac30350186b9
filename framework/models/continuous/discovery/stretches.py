"""Choose the stretches of a train split to which an equation is fitted."""

from dataclasses import replace

import numpy as np

from data_tools.format.dataset import Dataset
from data_tools.seeding import random_for
from data_tools.trajectory import Trajectory

_REACH = 16  # frames on each side of a lost one, in which a stretch may start in its place
_LEAST_SHARE = 0.25  # of a field's values in its fullest frame nearby: a frame with fewer is lost


def read_stretches(dataset: Dataset, count: int, steps: int) -> list[Trajectory]:
    """Up to `count` stretches of `steps` transitions, from all over the trajectories and their times.

    One that would start on a lost frame is moved. A single transition also ends on a frame that is not lost.
    """
    random = random_for("transitions", count, steps)
    start_counts = np.array([entry.frames - steps for entry in dataset.entries])
    total = int(start_counts.sum())
    count = min(count, total)
    # Evenly through the trajectories, which are stored by environment.
    trajectories = np.searchsorted(start_counts.cumsum(), (np.arange(count) + 0.5) * total / count)
    drawn = {}
    for index, taken in zip(*np.unique(trajectories, return_counts=True), strict=True):
        for start in sorted(random.choice(start_counts[index], min(taken, start_counts[index]), replace=False)):
            drawn[int(index), int(start)] = dataset.read(int(index), start, start + steps + 1, remember=True)
    stretches = {}
    for (index, start), stretch in drawn.items():
        if not np.isnan(stretch.fields[:2]).any():
            stretches[index, start] = stretch
        elif moved := _moved(dataset, index, start, steps):
            stretches[index, moved[0]] = moved[1]
    return list((stretches or drawn).values())


def _moved(dataset: Dataset, index: int, start: int, steps: int) -> tuple[int, Trajectory] | None:
    """The nearest start that is not lost, and its stretch. Frames past the trajectory's end are missing."""
    first = max(start - _REACH, 0)
    nearby = dataset.read(index, first, min(start + steps + 1 + _REACH, dataset.entries[index].frames), remember=True)
    counts = (~np.isnan(nearby.fields)).reshape(*nearby.fields.shape[:2], -1).sum(2)
    whole = np.flatnonzero((counts > _LEAST_SHARE * counts.max(0)).all(1))
    if len(whole) < 2:
        return None
    # Over lost frames the forcing is known only at the ends, so the shortest transitions come first.
    place = min(range(len(whole) - 1), key=lambda n: (whole[n + 1] - whole[n], abs(first + whole[n] - start)))
    wanted = whole[place : place + 2] if steps == 1 else whole[place] + np.arange(steps + 1)
    frames = wanted.clip(max=len(counts) - 1)
    fields = nearby.fields[frames]
    fields[wanted > frames] = np.nan
    times = dataset.description.dt * frames if nearby.times is None else nearby.times[frames]
    forcing = None if nearby.forcing is None else nearby.forcing[frames]
    return first + int(whole[place]), replace(nearby, fields=fields, times=times, forcing=forcing)

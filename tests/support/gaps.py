"""Patterns of missing values, and an equation whose solution is known in closed form."""

import numpy as np

from opmix import Axis, Grid, Trajectory, write_dataset

LINE = Grid((Axis("x", 48, 2 * np.pi),))
TERMS = {"u": {"u": -0.2, "Δu": 0.05, "∂x u": -1.0}}


def plume(random, frames=8):
    """(time, 1, x): a solution of u_t = −0.2 u + 0.05 u_xx − u_x, every 0.1, with waves up to near the grid's limit."""
    k = np.arange(20)[:, None, None]
    t = 0.1 * np.arange(frames)[:, None]
    phases = k * (LINE.axes[0].points() - t) + random.uniform(0, 7, k.shape)
    return (random.normal(size=k.shape) / (1 + k / 3) * np.exp(-(0.2 + 0.05 * k**2) * t) * np.cos(phases)).sum(0)[
        :, None
    ]


def with_gaps(fields, pattern, random):
    """A copy of (time, field, *space) with NaN in about a tenth of it, or in every other frame."""
    lost = np.zeros(fields.shape, bool)
    size = fields.shape[-1]
    if pattern == "pixels":
        lost = random.random(fields.shape) < 0.1
    elif pattern == "dead pixels":
        lost[..., [0, 7, 8, 21, size - 5]] = True
    elif pattern == "clouds":
        for frame in lost:
            frame[..., (random.integers(size) + np.arange(size // 10 + 1)) % size] = True
    elif pattern == "frames":
        lost[::2] = True
    return np.where(lost, np.nan, fields)


def write_with_gaps(folder, solve, pattern, fields=("u",), **more):
    """`solve` makes a trajectory's fields, or a dict of its arrays, from a generator."""
    random = np.random.default_rng(0)

    def trajectories(count):
        for _ in range(count):
            arrays = arrays if isinstance(arrays := solve(random), dict) else {"fields": arrays}
            yield Trajectory(**{name: with_gaps(values, pattern, random) for name, values in arrays.items()})

    splits = {"train": trajectories(6), "val": trajectories(2), "id": trajectories(2)}
    about = {"domain": LINE, "fields": list(fields), "dt": 0.1, "given_frames": 3} | more
    write_dataset(folder, splits, family="gappy", allow_missing=True, **about)
    return folder

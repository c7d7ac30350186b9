"""A dataset of each kind that the generated families do not cover, with a truth that is easy to learn."""

import numpy as np

from opmix import Axis, Grid, Mesh, Trajectory, write_dataset

KINDS = ("steady", "masked", "mesh", "series")
BOX = Grid([Axis("x", 6, boundary="open"), Axis("y", 5, boundary="open")])
LAND = np.arange(30).reshape(6, 5) % 7 == 0


def write_awkward(folder, kind):
    random = np.random.default_rng(0)
    domain = {"mesh": Mesh(random.random((30, 2))), "series": Grid(())}.get(kind, BOX)

    def trajectories(count):
        for _ in range(count):
            start = random.standard_normal((1, 1, *domain.shape))
            if kind == "steady":
                yield Trajectory(100 + 3 * start, static=start[0])
                continue
            fields = 100 + start * 0.7 ** np.arange(6).reshape(-1, *[1] * (1 + len(domain.shape)))
            if kind == "masked":
                fields[..., LAND] = fields[random.integers(1, 6)] = np.nan
            yield Trajectory(fields)

    timing = {"given_frames": 0, "static": ["a"]} if kind == "steady" else {"given_frames": 2}
    splits = {"train": trajectories(16), "val": trajectories(2), "id": trajectories(4)}
    write_dataset(folder, splits, family=kind, domain=domain, fields=["u"], allow_missing=True, **timing)
    return folder

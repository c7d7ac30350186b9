"""Small datasets for tests."""

from pathlib import Path

import numpy as np
import pytest

from data_tools.solvers.corpus.random_equations import RandomEquations
from data_tools.sources.generation import Generation, GenerationSettings, SplitSize
from opmix import Axis, Grid, Sphere, Trajectory, open_dataset, write_dataset

ROOT = Path(__file__).resolve().parents[2]
PUBLIC = ROOT.parent / "shared" / "data"

# Odd and unequal sizes, and fewer points than the test models have modes.
DOMAINS = {
    "torus": Grid((Axis("x", 9), Axis("y", 6, 2.0))),
    "box": Grid((Axis("x", 7, boundary="zero_flux"), Axis("y", 5, boundary="open"))),
    "globe": Sphere(7, 12),
    "line": Grid((Axis("x", 4),)),
}
CORPUS = {
    "random_line": RandomEquations(
        24, "random_line", dimensions=1, static=True, forcing=True, given_frames=6, frames=9
    ),
    "random_channel": RandomEquations(
        10, "random_channel", fields=1, walls=1, boundary="zero_value", given_frames=4, frames=7
    ),
}
SYMMETRIES = {"torus": ["x=x+s", "a=b, b=a"], "box": ["y=-y, f=-f"], "globe": ["latitude=-latitude"]}


def public_file(name):
    if not (PUBLIC / name).exists():
        pytest.skip(f"the public data file {name} is not in ../shared/data")
    return PUBLIC / name


def write_toy(folder, family, seed=0, frames=7):
    """Decaying noise at a rate that each environment sets. `box` has static fields and forcing too."""
    domain = DOMAINS[family]
    random = np.random.default_rng(seed)
    driven = family == "box"

    def trajectories(count):
        for number in range(count):
            rate = 0.1 + 0.2 * (number % 3)
            decay = np.exp(-rate * np.arange(frames)).reshape(-1, *[1] * (1 + len(domain.shape)))
            yield Trajectory(
                3 + decay * random.standard_normal((2, *domain.shape)),
                {"rate": rate},
                environment=number % 3,
                static=random.standard_normal((1, *domain.shape)) if driven else None,
                forcing=random.standard_normal((frames, 1, *domain.shape)) if driven else None,
            )

    splits = {"train": trajectories(9), "val": trajectories(3), "id": trajectories(5)}
    drivers = {"static": ["s"], "forcing": ["f"]} if driven else {}
    names = {"fields": ["a", "b"], "parameters": ["rate"], "symmetries": SYMMETRIES.get(family, ()), **drivers}
    write_dataset(folder, splits, family=family, domain=domain, given_frames=3, **names)
    return folder


def tiny_generation(environments=2, trajectories=1, **more):
    one = SplitSize(1, 1)
    return GenerationSettings(train=SplitSize(environments, trajectories), val=one, id=one, ood=SplitSize(2, 1), **more)


def generated(family, folder, **sizes):
    """Through the shards, so that a test sees what a user would."""
    list(Generation(family, tiny_generation(**sizes), folder).run())
    return open_dataset(folder)


def write_large(location, frames=70, trajectories=2, seed=0, **options):
    """Smooth fields of very different sizes, in samples that are read frame by frame. Returns the arrays."""
    random = np.random.default_rng(seed)
    shapes = {"fields": (frames, 2), "forcing": (frames, 1), "static": (2,)}
    arrays = {
        name: random.standard_normal((trajectories, *shape, 40, 30)).cumsum(-1).astype(np.float32)
        for name, shape in shapes.items()
    }
    arrays["fields"] = arrays["fields"] * np.float32([1e-9, 300]).reshape(2, 1, 1) + np.float32([0, 1e5]).reshape(
        2, 1, 1
    )
    train = [Trajectory(**{name: values[number] for name, values in arrays.items()}) for number in range(trajectories)]
    names = {"fields": ["a", "b"], "static": ["s", "t"], "forcing": ["f"]}
    domain = Grid((Axis("x", 40), Axis("y", 30)))
    splits = {"train": train, "id": [Trajectory(**{name: -values[0] for name, values in arrays.items()})]}
    write_dataset(location, splits, family="large", domain=domain, given_frames=2, **names, **options)
    return arrays

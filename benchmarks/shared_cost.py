"""What the shared network's forecasts lose by a sample of the points, by few partners, and by experts in bf16."""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import opmix
from data_tools.solvers import FAMILIES
from data_tools.trajectory import Description
from framework.layers.initialisation import allocate
from framework.models.model import Model, meta_model
from framework.models.problem import Problem
from framework.models.view import unscaled_spec
from framework.placement.device_mesh import DeviceMesh
from framework.placement.parallelise import parallelise
from opmix import Axis, Grid

GIVEN, STEPS = 10, 5
Case = tuple[Tensor, Grid]  # frames (time, field, *space), and where they lie


def random_equations(count: int, seed: int, **settings: Any) -> Iterator[Case]:
    """Solutions of the corpus's equations."""
    family = FAMILIES.build("family", {"_target_": "random_equations", "frames": GIVEN + STEPS, **settings})
    for number in range(count):
        yield family.solve(torch.tensor([[seed, number]]), {}).fields[0].float(), family.description().domain


def planes(seed: int) -> Iterator[Case]:
    """Equations on 64² points, with and without walls."""
    for fields, walls, count in ((1, 0, 4), (1, 2, 4), (2, 0, 2), (2, 1, 2)):
        yield from random_equations(count, 100 * seed + 10 * fields + walls, resolution=64, fields=fields, walls=walls)


def spots(seed: int) -> Iterator[Case]:
    """A small spot that drifts, spreads and grows to a limit, on 128² points that are otherwise calm."""
    random = np.random.default_rng(seed)
    x, y = np.meshgrid(*[np.arange(128.0)] * 2, indexing="ij")
    for _ in range(2):
        along_x, along_y = random.uniform(-0.7, 0.7, 2)
        frames = []
        for frame in range(GIVEN + STEPS):
            variance = 6 + 0.4 * frame
            spot = np.exp(
                0.15 * frame - ((x - 60 - along_x * frame) ** 2 + (y - 70 - along_y * frame) ** 2) / variance / 2
            )
            frames.append(np.tanh(3 * spot / variance))
        yield torch.tensor(np.stack(frames)[:, None]).float(), Grid((Axis("x", 128), Axis("y", 128)))


def crowds(seed: int) -> Iterator[Case]:
    """Twelve fields on a line: four systems of three, side by side."""
    systems, domains = zip(*random_equations(32, seed, resolution=128, dimensions=1, fields=3), strict=True)
    for first in range(0, len(systems), 4):
        yield torch.cat(systems[first : first + 4], 1), domains[first]


def network(bf16: bool = False, **limits: int | None) -> Model:
    """The network of opmix-base, with no limits but these."""
    base = opmix.load("opmix-base")
    forecaster = base.settings.forecaster | {"_target_": "shared", "points": None, "partners": None} | limits
    model = meta_model(replace(base.settings, forecaster=forecaster), list(base.families.values()))
    allocate(parallelise(model, DeviceMesh(), bf16))
    model.load_state_dict(base.state_dict())
    return model.eval()


def errors(model: Model, cases: list[Case]) -> tuple[np.ndarray, float]:
    """Each case's error over persistence's, and the seconds of CPU for all."""
    start = time.process_time()
    found = []
    for frames, domain in cases:
        names = tuple(f"u{number}" for number in range(frames.shape[1]))
        view = model.view_of(unscaled_spec(Description("case", domain, names, 1.0, GIVEN)))
        tensors = frames[None], torch.zeros(1, 0), frames[:1, :0], frames[None, :, :0]
        problem = Problem.of_tensors(view, tensors, domain, has_gaps=False)
        error = model(problem, STEPS).frames - problem.targets()
        found.append(float(error.norm() / (problem.persistence() - problem.targets()).norm()))
    return np.array(found), time.process_time() - start


@torch.no_grad()
def main() -> None:
    """Print a row for each kind of case and each setting."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--points", type=int, nargs="+", default=[8192])
    parser.add_argument("--partners", type=int, nargs="+", default=[5])
    options = parser.parse_args()
    sampled: list[dict[str, Any]] = [{"points": points} for points in options.points]
    few: list[dict[str, Any]] = [{"partners": partners} for partners in options.partners]
    print("| cases | setting | error over that without it: geometric mean | worst | time over that without it |")
    for kind, settings in ((planes, [*sampled, {"bf16": True}]), (spots, sampled), (crowds, few)):
        cases = list(kind(options.seed))
        unlimited, seconds = errors(network(), cases)
        for setting in settings:
            found, shorter = errors(network(**setting), cases)
            ratios = found / unlimited
            figures = (np.exp(np.log(ratios).mean()), ratios.max(), shorter / seconds)
            print(f"| {len(cases)} {kind.__name__} | {setting} |", *(f"{one:.2f} |" for one in figures), flush=True)


if __name__ == "__main__":
    main()

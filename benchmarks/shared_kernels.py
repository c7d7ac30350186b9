"""Count the kernels and the bytes of the shared model's rollout and backward pass, as a GPU would run them."""

import argparse
from contextlib import nullcontext

import torch

from data_tools.trajectory import Description
from framework.kernels.calling import without_kernels
from framework.models.model import Model, meta_model
from framework.models.problem import Problem, Supervision
from framework.models.view import unscaled_spec
from framework.training.counting import CostCounter
from launchers.config.composition import compose
from opmix import Axis, Grid

GIVEN, FIELDS = 10, 2
CASES = {"laptop": (32, 2), "paper": (64, 8), "large": (128, 4)}  # the points along an axis, and a GPU's samples


def counted(model: Model, batch: int, steps: int) -> CostCounter:
    """One rollout and its gradient in float32, on tensors that have only shapes."""
    view = model.views[0]
    frames = torch.empty(GIVEN + steps, *view.domain.shape, batch, FIELDS, device="meta")
    lesson = Supervision(frames[GIVEN:], range(batch), progress=0.0, through_steps=0.5)
    params, nothing = frames.new_empty(batch, 1), frames[..., :0]
    problem = Problem(view, view.domain, frames, params, nothing[0], nothing, lesson=lesson)
    with CostCounter(), torch.no_grad():
        model(problem, 1)  # builds the tables
    with CostCounter() as counter:
        torch.autograd.grad(model(problem, steps).frames.square().sum(), list(model.parameters()))
    return counter


def main() -> None:
    """Print a row for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=list(CASES), help=f"any of: {', '.join(CASES)}")
    print("| size | case | kernels | GB moved | kernels of the plain path | GB moved by it |")
    for size in parser.parse_args().sizes:
        recipe = compose(["recipe=shared", f"size={size}"])
        points, batch = CASES[size]
        grid = Grid((Axis("x", points), Axis("y", points)))
        description = Description("plane", grid, tuple(f"u{number}" for number in range(FIELDS)), 1.0, GIVEN)
        model = meta_model(recipe.model, [unscaled_spec(description)]).to("meta")
        print(f"| {size} | {batch} samples on {points}², {recipe.train.rollout} steps |", end="")
        for path in (nullcontext, without_kernels):
            with path():
                counter = counted(model, batch, recipe.train.rollout)
            print(f" {counter.kernels:,} | {counter.moved / 1e9:.1f} |", end="")
        print(flush=True)


if __name__ == "__main__":
    main()

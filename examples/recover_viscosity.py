"""Recover the unknown viscosity of a Burgers flow, by gradient descent through a model's rollout.

python examples/recover_viscosity.py runs/NAME data/laptop/burgers
"""

import argparse
import math

import torch

import framework
from data_tools import open_dataset

GIVEN, OBSERVED = 3, 4  # frames


def recover(model: torch.nn.Module, frames: torch.Tensor, family: str, guess: float, iterations: int) -> torch.Tensor:
    """Each trajectory's viscosity, from its frames (batch, time, field, *space) alone."""
    log_nu = torch.full((len(frames),), math.log(guess), requires_grad=True)
    optimiser = torch.optim.Adam([log_nu], lr=0.15, betas=(0.7, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
    history, observed = frames[:, :-OBSERVED], frames[:, -OBSERVED:]
    for _ in range(iterations):
        predicted = model.rollout(history, OBSERVED, family=family, params={"nu": log_nu.exp()})  # type: ignore[operator]
        optimiser.zero_grad()
        (predicted - observed).square().flatten(1).mean(1).log().sum().backward()
        optimiser.step()
        schedule.step()
    return log_nu.detach().exp()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("dataset")
    parser.add_argument("--guess", type=float, default=0.02)
    parser.add_argument("--iterations", type=int, default=40)
    options = parser.parse_args()
    model, dataset = framework.load(options.model).requires_grad_(False), open_dataset(options.dataset, "id")
    flows = [dataset[index] for index in range(0, len(dataset), max(len(dataset) // 8, 1))]
    frames = torch.stack([torch.from_numpy(flow.fields[-GIVEN - OBSERVED :]) for flow in flows])
    found = recover(model, frames, dataset.description.family, options.guess, options.iterations)
    for flow, nu in zip(flows, found.tolist(), strict=True):
        print(f"true {flow.params['nu']:.4f}  recovered {nu:.4f}  ({nu / flow.params['nu'] - 1:+.0%})")


if __name__ == "__main__":
    main()

"""Recover the unknown viscosity of a Burgers flow, by gradient descent through a model's rollout.

The first run writes a dataset and fits a model to it, in the folder that you name. Later runs reuse both.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import framework
from data_tools import Axis, Grid, Trajectory, open_dataset, write_dataset
from launchers.cli import main as opmix

POINTS, FRAMES, DT = 32, 9, 0.05
LOWEST, HIGHEST = 0.02, 0.1  # viscosities


def flows(count: int, seed: int) -> Iterator[Trajectory]:
    """Exact solutions of u_t + u u_x = nu u_xx on the unit circle, by the Cole-Hopf transform."""
    random, x = np.random.default_rng(seed), np.arange(256) / 256
    k, times = 2 * np.pi * np.arange(129), DT * np.arange(FRAMES)[:, None]
    for _ in range(count):
        nu = random.uniform(LOWEST, HIGHEST)
        potential = sum(random.uniform(0.3, 0.6) / k[n] * np.sin(k[n] * x + random.uniform(0, 7)) for n in (1, 2))
        heat = np.fft.rfft(np.exp(-potential / (2 * nu))) * np.exp(-nu * k**2 * times)
        u = -2 * nu * np.fft.irfft(1j * k * heat) / np.fft.irfft(heat)
        yield Trajectory(u[:, None, :: len(x) // POINTS], {"nu": nu})


def recover(run: Path, frames: torch.Tensor, iterations: int = 50) -> torch.Tensor:
    """Each trajectory's viscosity, from its frames (batch, time, field, x) alone."""
    model = framework.load(run).requires_grad_(False)
    log_nu = torch.full((len(frames),), math.log(0.05), requires_grad=True)
    optimiser = torch.optim.Adam([log_nu], lr=0.1, betas=(0.7, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
    for _ in range(iterations):
        predicted = model.rollout(frames[:, :1], FRAMES - 1, params={"nu": log_nu.exp()})
        optimiser.zero_grad()
        (predicted - frames[:, 1:]).square().sum().backward()
        optimiser.step()
        schedule.step()
        log_nu.data.clamp_(math.log(LOWEST), math.log(HIGHEST))  # the model knows nothing beyond
    return log_nu.detach().exp()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("runs/recover-viscosity"))
    parser.add_argument("--steps", type=int, default=500, help="of training")
    options = parser.parse_args()
    data, run = options.folder / "data", options.folder / "run"
    if not data.exists():
        splits = {"train": flows(256, 0), "val": flows(16, 1), "id": flows(8, 2)}
        # With one frame given, the model cannot read the viscosity off the history, and has to use the parameter.
        domain = Grid((Axis("x", POINTS),))
        write_dataset(
            data, splits, family="burgers_1d", domain=domain, fields=["u"], parameters=["nu"], dt=DT, given_frames=1
        )
    if not (run / "model").exists():
        settings = [f"dataset={data}", f"run_dir={run}", f"train.steps={options.steps}", "train.batch.samples=2"]
        if opmix(["launch", "recipe=fit", "cluster=local", "cluster.cpus_per_rank=1", *settings]):
            raise SystemExit(1)
    unseen = list(open_dataset(data, "id"))
    found = recover(run, torch.from_numpy(np.stack([flow.fields for flow in unseen])))
    for flow, nu in zip(unseen, found.tolist(), strict=True):
        print(f"true {flow.params['nu']:.4f}  recovered {nu:.4f}  ({nu / flow.params['nu'] - 1:+.1%})")


if __name__ == "__main__":
    main()

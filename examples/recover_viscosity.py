"""An inverse problem: recover the viscosity of a Burgers flow, by gradient descent through a model's rollout."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import opmix

FOLDER = Path("runs/recover-viscosity")
POINTS, FRAMES, DT = 32, 9, 0.05
NU_RANGE = (0.02, 0.1)


def flows(count: int, seed: int) -> Iterator[opmix.Trajectory]:
    """Exact solutions of u_t + u u_x = nu u_xx on the unit circle, by the Cole-Hopf transform."""
    random = np.random.default_rng(seed)
    x = np.arange(256) / 256  # finer than the stored grid
    k = 2 * np.pi * np.arange(129)
    for _ in range(count):
        nu = random.uniform(*NU_RANGE)
        potential = sum(random.uniform(0.3, 0.6) / k[n] * np.sin(k[n] * x + random.uniform(0, 7)) for n in (1, 2))
        heat = np.fft.rfft(np.exp(-potential / (2 * nu))) * np.exp(-nu * k**2 * DT * np.arange(FRAMES)[:, None])
        u = -2 * nu * np.fft.irfft(1j * k * heat) / np.fft.irfft(heat)
        yield opmix.Trajectory(u[:, None, :: len(x) // POINTS], {"nu": nu})


if not (FOLDER / "data").exists():
    splits = {"train": flows(256, seed=0), "val": flows(16, seed=1), "id": flows(8, seed=2)}
    line = opmix.Grid((opmix.Axis("x", POINTS),))
    # With one frame given, the model cannot read the viscosity off the history, and has to use the parameter.
    opmix.write_dataset(
        FOLDER / "data", splits, family="flows", domain=line, fields=["u"], parameters=["nu"], dt=DT, given_frames=1
    )
settings = [f"dataset={FOLDER / 'data'}", f"run_dir={FOLDER / 'run'}", "train.steps=500", "train.batch.samples=2"]
model = opmix.load(opmix.launch("recipe=fit", "cluster=local", *settings)).requires_grad_(False)

unseen = list(opmix.open_dataset(FOLDER / "data", "id"))
frames = torch.from_numpy(np.stack([flow.fields for flow in unseen]))
log_nu = torch.full((len(frames),), np.log(0.05), requires_grad=True)
optimiser = torch.optim.Adam([log_nu], lr=0.1, betas=(0.7, 0.9))
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, T_max=50)
for _ in range(schedule.T_max):
    predicted = model.rollout(frames[:, :1], FRAMES - 1, params={"nu": log_nu.exp()})
    optimiser.zero_grad()
    (predicted - frames[:, 1:]).square().sum().backward()
    optimiser.step()
    schedule.step()
    log_nu.data.clamp_(*np.log(NU_RANGE))  # the model knows no other viscosities

for flow, nu in zip(unseen, log_nu.exp().tolist(), strict=True):
    print(f"true {flow.params['nu']:.4f}  recovered {nu:.4f}  ({nu / flow.params['nu'] - 1:+.1%})")

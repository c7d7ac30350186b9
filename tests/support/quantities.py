"""A made-up flow past a disc, whose quantities are known integrals of its fields."""

import math

import numpy as np
import torch

import opmix

GRID = opmix.Grid((opmix.Axis("x", 32, 8.0, "open"), opmix.Axis("y", 16, 4.0, "open")))
QUANTITIES = ("drag", "lift")
FREQUENCY = 0.11


def fields_at(x, y, times, strength, centre):
    """Two fields (time, field, …) that move with the disc."""
    times = np.reshape(times, (-1, *[1] * np.ndim(x)))
    x, y = x - centre[0], y - centre[1]
    near = np.exp(-(x**2 + y**2) / 3)
    pressure = near * (-strength * x + y * np.sin(2 * np.pi * FREQUENCY * times))
    return np.stack([pressure, np.cos(2 * np.pi * FREQUENCY * times - x) * np.exp(-(y**2))], axis=1)


def past_disc(random, frames=24, radius=0.6):
    """A trajectory, whose drag and lift are the integrals of the pressure round the disc, and a friction."""
    reynolds, strength = random.uniform(1, 2, 2)
    centre = random.uniform([2, 1.6], [4, 2.4])
    times = np.arange(frames) + random.integers(100.0)
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    normals = np.stack([np.cos(angles), np.sin(angles)])
    on_surface = fields_at(*(centre[:, None] + radius * normals), times, strength, centre)[:, 0]
    forces = -2 * np.pi * radius * on_surface @ normals.T / len(angles) + [1 / reynolds, 0]
    x, y = GRID.points()
    solid = np.hypot(x - centre[0], y - centre[1]) < radius
    fields = fields_at(x, y, times, strength, centre)
    return opmix.Trajectory(fields, {"Re": reynolds}, times=times, quantities=forces, solid=solid)


def write_discs(folder, train=16, frames=24):
    random = np.random.default_rng(0)
    splits = {
        split: [past_disc(random, frames) for _ in range(count)] for split, count in (("train", train), ("id", 3))
    }
    names = {"fields": ["p", "u"], "parameters": ["Re"], "quantities": QUANTITIES, "units": {"drag": "N"}}
    opmix.write_dataset(folder, splits, family="disc", domain=GRID, given_frames=3, solid=True, **names)
    return folder


class Oscillator(opmix.Forecaster):
    """The exact recurrence of a constant and a wave of the known frequency."""

    def __init__(self, settings, families):
        super().__init__(settings, families)
        self.unused = torch.nn.Linear(1, 1)

    def next_frame(self, problem, frames, step, context):
        return frames[-3] + (1 + 2 * math.cos(2 * math.pi * FREQUENCY)) * (frames[-1] - frames[-2])

"""A population that spreads over plates of many shapes, each with its own mesh: u_t = D Δu + u (1 − u)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree
from torch import Tensor

from data_tools.geometry.finite_elements import cell_gradients
from data_tools.geometry.mesh import Mesh, Meshes
from data_tools.solvers.family import BatchParams, Environment, Family, Params, Range, Solution
from data_tools.trajectory import Description

DT = 0.25
FRAMES = 16
GIVEN = 3
STEPS = 10
COLONIES = 3
COLONY_WIDTH = 0.25
DIFFUSIVITIES = (0.02, 0.06)


@dataclass(frozen=True)
class LobedPlates(Family):
    """Plates with the outline r = 1 + depth × cos(lobes × θ + phase), through which nothing flows.

    Training has 2 to 4 lobes, and `ood` has 5 or 6. About `resolution` points lie across a plate.
    """

    ranges: ClassVar = {"lobes": Range([(2, 5)], [(5, 7)])}
    untold: ClassVar = ("lobes",)

    def description(self) -> Description:
        """The population, on meshes of which a disc is typical."""
        disc = Meshes.like(plate(0, 0.0, 0.0, self.resolution))
        return Description("lobed_plates", disc, ("u",), DT, GIVEN, ("diffusivity",))

    def parameters(self, environment: Environment, shared: Generator, own: Generator) -> dict[str, float]:
        """The environment's number of lobes and diffusivity. Only the shapes are new out of distribution."""
        low, high, place, _ = environment.interval(self.ranges["lobes"])
        return {"lobes": low + place % (high - low), "diffusivity": shared.uniform(*DIFFUSIVITIES)}

    def draw(self, params: Params, random: Generator) -> np.ndarray:
        """The outline's depth and phase, and then the place of each colony."""
        return np.array(
            [random.uniform(0.15, 0.4), random.uniform(0, 2 * np.pi), *random.uniform(-0.7, 0.7, 2 * COLONIES)]
        )

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Linear elements with lumped mass. Crank-Nicolson diffuses between two exact half steps of growth."""
        depth, phase, *places = drawn[0].tolist()
        mesh = plate(int(params["lobes"]), depth, phase, self.resolution)
        distances = np.square(mesh.positions - np.reshape(places, (-1, 1, 2))).sum(-1)
        u = 0.5 * np.exp(-distances / (2 * COLONY_WIDTH**2)).max(0)
        sizes = sparse.diags_array(mesh.cell_sizes / mesh.cell_sizes.sum())
        d_dx, d_dy = cell_gradients(mesh)
        half_step = DT / STEPS / 2 * float(params["diffusivity"]) * (d_dx.T @ sizes @ d_dx + d_dy.T @ sizes @ d_dy)
        mass = sparse.diags_array(mesh.area_shares())
        implicit = splu((mass + half_step).tocsc())
        explicit = mass - half_step
        frames = np.empty((FRAMES, len(u)))
        for frame in frames:
            frame[:] = u
            for _ in range(STEPS):
                u = _grown(implicit.solve(explicit @ _grown(u)))
        return Solution(torch.from_numpy(frames)[None, :, None], mesh=mesh)


def _grown(u: np.ndarray) -> np.ndarray:
    """The population after half a step of logistic growth."""
    growth = np.exp(DT / STEPS / 2)
    return u * growth / (1 + u * (growth - 1))


def plate(lobes: int, depth: float, phase: float, resolution: int) -> Mesh:
    """The mesh of one plate: evenly spaced points along its outline, and a triangular lattice within."""
    spacing = 2 / resolution

    def is_inside(points: np.ndarray) -> np.ndarray:
        return np.hypot(*points.T) < 1 + depth * np.cos(lobes * np.arctan2(points[:, 1], points[:, 0]) + phase)

    angles = np.linspace(0, 2 * np.pi, 2000)
    outline = (1 + depth * np.cos(lobes * angles + phase)) * np.exp(1j * angles)
    lengths = np.append(0, np.abs(np.diff(outline)).cumsum())
    edge = np.interp(np.linspace(0, lengths[-1], round(lengths[-1] / spacing), endpoint=False), lengths, outline)
    steps = spacing * np.arange(-resolution, resolution + 1)
    lattice = np.add.outer(steps, steps * np.exp(1j * np.pi / 3)).ravel()
    edge, lattice = (np.stack([points.real, points.imag], axis=1) for points in (edge, lattice))
    lattice = lattice[is_inside(lattice) & (KDTree(edge).query(lattice)[0] > 0.7 * spacing)]
    hull = Mesh(np.concatenate([edge, lattice]))
    is_kept = is_inside(hull.positions[hull.cells].mean(1)) & (hull.cell_sizes > 0.05 * spacing**2)
    used, cells = np.unique(hull.cells[is_kept], return_inverse=True)
    return Mesh(hull.positions[used], cells.reshape(-1, 3))

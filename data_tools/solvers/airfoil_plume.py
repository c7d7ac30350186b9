"""A tracer in the potential flow round a Joukowski airfoil, on a triangle mesh: c_t + u·∇c = κ Δc."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.geometry.finite_elements import by_cell, cell_gradients
from data_tools.geometry.mesh import Mesh
from data_tools.solvers.family import BatchParams, Family, Params, Range, Solution
from data_tools.trajectory import Description

DT = 0.2
FRAMES = 26
GIVEN = 4
STEPS = 8
FAR = 6.0  # the mesh's radius; the chord is about 4, and the free stream has a speed of 1
PUFFS = 3
PUFF_WIDTH = 0.6


@dataclass(frozen=True)
class AirfoilPlume(Family):
    """Puffs of tracer that drift past an airfoil.

    The mesh is the image of a polar grid round a circle: 2 × resolution points on each of resolution / 2 rings.
    """

    thickness: float = 0.1  # how far the circle's centre lies upstream; 0 gives a flat plate

    ranges: ClassVar = {
        "attack": Range([(0.0, 8.0)], [(8.0, 14.0)]),  # degrees
        "diffusivity": Range([(0.04, 0.08)], [(0.08, 0.12)]),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.thickness <= 0.5:
            raise OpmixError(f"AirfoilPlume: thickness={self.thickness} is out of range. Use 0 to 0.5.")

    @functools.cached_property
    def _polar(self) -> np.ndarray:
        """The points of the polar grid, (ring, spoke), as complex numbers from the circle's centre."""
        radii = np.geomspace(1 + self.thickness, FAR, self.resolution // 2)
        return np.outer(radii, np.exp(1j * np.pi * np.arange(2 * self.resolution) / self.resolution))

    @functools.cached_property
    def mesh(self) -> Mesh:
        """The polar grid under the Joukowski map, with each of its quadrilaterals cut into two triangles."""
        circle = self._polar.ravel() - self.thickness
        points = circle + 1 / circle
        numbers = np.arange(circle.size).reshape(self._polar.shape)
        inner, outer = numbers[:-1], numbers[1:]
        inner_next, outer_next = np.roll([inner, outer], -1, 2)
        cells = np.stack([[inner, outer, outer_next], [inner, outer_next, inner_next]], axis=1).reshape(3, -1).T
        return Mesh(np.stack([points.real, points.imag], axis=1), cells)

    def description(self) -> Description:
        """The tracer on the mesh, with the flow's velocity as static fields."""
        return Description("airfoil_plume", self.mesh, ("tracer",), DT, GIVEN, tuple(self.ranges), static=("vx", "vy"))

    def draw(self, params: Params, random: np.random.Generator) -> np.ndarray:
        """(1, point): Gaussian puffs upstream of the airfoil."""
        centres = random.uniform([-3.5, -1.5], [-2.0, 1.5], (PUFFS, 1, 2))
        puffs = np.exp(-np.square(self.mesh.positions - centres).sum(-1) / (2 * PUFF_WIDTH**2))
        return (random.uniform(0.5, 1, PUFFS) @ puffs)[None]

    def solve(self, drawn: Tensor, params: BatchParams) -> Solution:
        """Solve each trajectory in turn with SciPy, on the CPU."""
        columns = (values.cpu().numpy() for values in (drawn[:, 0], params["attack"], params["diffusivity"]))
        fields, velocities = map(np.stack, zip(*map(self._advect, *columns), strict=True))
        return Solution(torch.from_numpy(fields)[:, :, None], static=torch.from_numpy(velocities))

    def _stream_function(self, attack: float) -> np.ndarray:
        """The stream function, with the circulation that makes the flow leave the trailing edge smoothly."""
        radius = 1 + self.thickness
        angle = np.radians(attack)
        turned = self._polar.ravel() * np.exp(-1j * angle)
        return (turned + radius**2 / turned).imag + 2 * radius * np.sin(angle) * np.log(np.abs(turned) / radius)

    def _advect(self, start: np.ndarray, attack: float, diffusivity: float) -> tuple[np.ndarray, np.ndarray]:
        """Solve one trajectory by linear elements and Crank-Nicolson. Returns its frames and the velocity.

        The velocity is the curl of a field that is linear in each cell, so it has no divergence.
        """
        stream = self._stream_function(attack)
        d_dx, d_dy = cell_gradients(self.mesh)
        u = d_dy @ stream
        v = -(d_dx @ stream)
        sizes = sparse.diags_array(self.mesh.cell_sizes)
        thirds = by_cell(self.mesh, np.full(self.mesh.cells.shape, 1 / 3))
        to_points = thirds.T @ sizes
        lumped = to_points.sum(1)
        mass = sparse.diags_array(lumped / 4) + 3 / 4 * to_points @ thirds
        advection = to_points @ (sparse.diags_array(u) @ d_dx + sparse.diags_array(v) @ d_dy)
        half_step = DT / STEPS / 2 * (advection + diffusivity * (d_dx.T @ sizes @ d_dx + d_dy.T @ sizes @ d_dy))
        # Clean fluid comes in through the outer ring; elsewhere no tracer diffuses through the edge.
        ring = self._polar[-1] * np.exp(-1j * np.radians(attack))
        free = np.flatnonzero(np.append(np.ones(len(start) - len(ring), bool), ring.real >= 0))
        implicit, explicit = ((mass + sign * half_step).tocsr()[free][:, free] for sign in (1, -1))
        solve = splu(implicit.tocsc()).solve
        values = start[free]
        frames = np.zeros((FRAMES, len(start)))
        for frame in frames:
            frame[free] = values
            for _ in range(STEPS):
                values = solve(explicit @ values)
        return frames, np.stack([to_points @ u, to_points @ v]) / lumped

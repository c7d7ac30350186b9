"""Diffuse a scalar and a vector between walls with Dedalus, and save what Dedalus reads back as expected.npz."""

import sys

import dedalus.public as d3
import numpy as np
from dedalus.tools.post import load_tasks_to_xarray
from mpi4py import MPI

coordinates = d3.CartesianCoordinates("x", "z")
distributor = d3.Distributor(coordinates, dtype=np.float64)
bases = (d3.RealFourier(coordinates["x"], 16, (0, 4)), d3.ChebyshevT(coordinates["z"], 8, (0, 1)))
x, z = distributor.local_grids(*bases)
b = distributor.Field(name="b", bases=bases)
u = distributor.VectorField(coordinates, name="u", bases=bases)
b["g"] = np.sin(np.pi * x / 2 + 0.3) * z * (1 - z)
u["g"][0] = np.cos(np.pi * x / 2 + 1) * z
u["g"][1] = np.sin(np.pi * x + 2) + z**2
problem = d3.IVP([b, u], namespace={"dx": lambda field: d3.Differentiate(field, coordinates["x"])})
for name in "bu":
    problem.add_equation(f"dt({name}) - 0.1*dx(dx({name})) + dx({name}) = 0")
solver = problem.build_solver(d3.RK222)
snapshots = solver.evaluator.add_file_handler("output", iter=2, max_writes=3, parallel=sys.argv[1])
snapshots.add_tasks([b, u])
for _ in range(12):
    solver.step(0.05)
MPI.COMM_WORLD.Barrier()
if MPI.COMM_WORLD.rank == 0:
    sets = [load_tasks_to_xarray(f"output/output_s{number}.h5") for number in (1, 2)]
    fields = [np.concatenate([tasks["b"].values[:, None], tasks["u"].values], 1) for tasks in sets]
    places = np.stack(np.meshgrid(sets[0]["b"].x, sets[0]["b"].z, indexing="ij"), -1)
    times = np.concatenate([tasks["b"].t for tasks in sets])
    np.savez("expected.npz", fields=np.concatenate(fields), places=places, times=times)

"""The forecasts on which the zero-shot estimate of the error is calibrated, and the others on which it is tested.

A case is a few trajectories of one system, as an observer might have them: with frames skipped, noise added or fields
hidden. The two sets share only Burgers' equation, which one of the public files solves.
"""

import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.integrate import solve_ivp
from scipy.io import loadmat

from data_tools.geometry.domain import Axis, Domain, Grid, Sphere
from data_tools.seeding import random_for
from data_tools.solvers.airfoil_plume import AirfoilPlume
from data_tools.solvers.burgers import Burgers, Burgers1d
from data_tools.solvers.compressible import Compressible
from data_tools.solvers.conduction import Heat
from data_tools.solvers.corpus.random_equations import RandomEquations
from data_tools.solvers.diffusion_reaction import DiffusionReaction
from data_tools.solvers.family import Environment, Family
from data_tools.solvers.left_out import (
    AllenCahn,
    FisherKpp,
    GrayScott,
    Kolmogorov,
    KortewegDeVries,
    KuramotoSivashinsky,
    SwiftHohenberg,
    Wave,
)
from data_tools.solvers.navier_stokes import NavierStokes
from data_tools.solvers.pendulum import Pendulum
from data_tools.solvers.shallow_water import ShallowWater
from data_tools.solvers.spherical_shallow_water import SphericalShallowWater
from data_tools.sources.generation import solve

GIVEN = 10
FEWEST_STEPS, MOST_STEPS = 10, 50


@dataclass(frozen=True, eq=False)
class Case:
    """Trajectories of one system, whose first `given` frames are the history."""

    name: str
    domain: Domain
    fields: np.ndarray  # (batch, time, field, *space)
    static: np.ndarray | None = None  # (batch, field, *space)
    forcing: np.ndarray | None = None  # (batch, time, field, *space)
    given: int = GIVEN


def calibration_cases() -> Iterator[Case]:
    """The equations of pretraining, some ODEs, and fields that are partly or wholly random."""
    lines = [(1, 0, False), (2, 0, False), (4, 0, False), (1, 1, False), (2, 1, False), (2, 0, True)]
    for number, (fields, walls, is_driven) in enumerate(lines):
        for frames in (40, 80, 120):
            name = f"random line {number}, {frames}"
            family = RandomEquations(64, name, 1, fields, walls, static=is_driven, forcing=is_driven, frames=frames)
            yield from observed(solved(family, 6), ways=3)
    for number, (fields, walls) in enumerate([(1, 0), (2, 0), (1, 2)]):
        family = RandomEquations(32, f"random plane {number}", 2, fields, walls, frames=60)
        yield from observed(solved(family, 5), ways=4)
    for other in (DiffusionReaction(32, frames=60), NavierStokes(32, frames=50), Burgers1d(128), Pendulum()):
        yield from observed(solved(other, 3), ways=5)
    for brief in (Burgers(32), ShallowWater(32), Heat(32), SphericalShallowWater(16)):
        yield from observed(solved(brief, 3), ways=3)
    for name, (tendency, start, step) in _ODES.items():
        yield from observed(_integrated(name, tendency, start, step), ways=5)
    for number in range(24):
        yield from observed(_random_waves(number), ways=1)
    for number in range(8):
        yield from observed(_random_series(number), ways=1)


def held_out_cases(public: Path | None, seed: int) -> Iterator[Case]:
    """The left-out equations, gases, flows and other named systems, and the files in the folder `public`."""
    for line in (KortewegDeVries, KuramotoSivashinsky, Wave):
        yield from observed(solved(line(128, frames=160), 3, seed), 10, seed)
    for plane in (AllenCahn, FisherKpp, GrayScott, Kolmogorov, SwiftHohenberg):
        yield from observed(solved(plane(48, frames=70), 2, seed), 7, seed)
    yield from observed(solved(Compressible(12, frames=24), 2, seed), 2, seed)
    yield from observed(solved(AirfoilPlume(24), 2, seed), 3, seed)
    yield from observed(_shock_tubes(3, seed), 8, seed)
    yield from observed(_wake(), 8, seed)
    for name, (tendency, mean, step) in _RINGS.items():
        yield from observed(_on_a_ring(name, tendency, mean, step, seed), 7, seed)
    for case in _public_files(public) if public else ():
        yield from observed(case, 5, seed)


def observed(case: Case, ways: int, seed: int = 0) -> Iterator[Case]:
    """The case as it is, and then with random strides, starts, noise, hidden fields and lengths of history."""
    _, frames, fields, *_ = case.fields.shape
    for way in range(ways):
        random = random_for("observed", case.name, seed * ways + way)
        is_plain = way == 0 and ways > 1
        given = GIVEN if is_plain or random.random() < 0.85 else int(random.integers(4, GIVEN))
        stride = 1 if is_plain else min(int(random.choice([1, 1, 2, 3, 4])), frames // (GIVEN + FEWEST_STEPS))
        steps = int(random.integers(FEWEST_STEPS, min(MOST_STEPS, frames // stride - given) + 1))
        first = 0 if is_plain else int(random.integers((frames - (given + steps) * stride) // 2 + 1))
        times = slice(first, first + (given + steps) * stride, stride)
        values = case.fields[:, times]
        if not is_plain and fields > 1 and random.random() < 0.3:
            values = values[:, :, : int(random.integers(1, fields))]
        if not is_plain and random.random() < 0.35:
            axes = (1, *range(3, values.ndim))
            change = np.sqrt(np.nanmean(np.diff(values[:, :given], axis=1) ** 2, axes, keepdims=True))
            values = values + change * 10 ** random.uniform(-2.5, 0) * random.standard_normal(values.shape)
        forcing = None if case.forcing is None else case.forcing[:, times]
        yield replace(case, fields=values.astype(np.float32), forcing=forcing, given=given)


def solved(family: Family, count: int, seed: int = 0) -> Case:
    """Some trajectories of one of opmix's families."""
    description = family.description()
    generators = [random_for("estimate", description.family, seed * count + number) for number in range(count)]
    params = [family.parameters(Environment(n, count, False), random, random) for n, random in enumerate(generators)]
    solutions = solve(family, params, [family.draw(*pair) for pair in zip(params, generators, strict=True)])
    arrays = {name: np.stack([solution[name] for solution in solutions]) for name in solutions[0]}
    return Case(description.family, description.domain, arrays["fields"], arrays.get("static"), arrays.get("forcing"))


_Tendency = Callable[..., list[Any]]
_ODES: dict[str, tuple[_Tendency, list[float], float]] = {  # with a typical start, and the time between frames
    "Lorenz": (lambda x, y, z: [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], [5, 5, 25], 0.03),
    "van der Pol": (lambda x, v: [v, (1 - x * x) * v - x], [1, 1], 0.15),
    "Lotka-Volterra": (lambda prey, hunters: [prey * (1 - hunters), hunters * (prey - 1)], [2, 1], 0.15),
    "damped spring": (lambda x, v: [v, -x - 0.1 * v], [1, 1], 0.25),
    "logistic growth": (lambda x: [x * (1 - x)], [0.05], 0.05),
}


def _integrated(name: str, tendency: _Tendency, start: list[float], step: float) -> Case:
    starts = start * random_for(name).uniform(0.5, 1.5, (3, len(start)))
    times = step * np.arange(160)
    paths = [solve_ivp(lambda _, y: tendency(*y), (0, times[-1]), y, t_eval=times, rtol=1e-9).y.T for y in starts]
    return Case(name, Grid(()), np.stack(paths))


def _bend(values: np.ndarray) -> np.ndarray:
    return np.roll(values, 1) - 2 * values + np.roll(values, -1)


def _ginzburg_landau(real: np.ndarray, imaginary: np.ndarray) -> list[np.ndarray]:
    wave = real + 1j * imaginary
    rate = wave + (1 + 2j) * 2 * _bend(wave) - (1 - 1.2j) * abs(wave) ** 2 * wave
    return [rate.real, rate.imag]


_RINGS: dict[str, tuple[_Tendency, list[float], float]] = {  # with each field's mean at the start
    "Brusselator": (lambda u, v: [1 - 4 * u + u * u * v + _bend(u), 3 * u - u * u * v + _bend(v) / 2], [1.5, 3], 0.2),
    "sine-Gordon": (lambda u, v: [v, 6 * _bend(u) - np.sin(u)], [2, 0], 0.2),
    "Ginzburg-Landau": (_ginzburg_landau, [0, 0], 0.15),
    "Lorenz's ring": (lambda x: [(np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8], [2], 0.03),
}


def _on_a_ring(name: str, tendency: _Tendency, mean: list[float], step: float, seed: int) -> Case:
    """A system of differences on a periodic line, from smooth random starts."""
    shape = (len(mean), 64)
    waves = np.fft.irfft(random_for(name, seed).standard_normal((3, len(mean), 5, 2)) @ [1, 1j], shape[1])
    starts = np.array(mean)[:, None] + waves / abs(waves).max()
    times = step * np.arange(20, 160)

    def rate(_: float, state: np.ndarray) -> np.ndarray:
        return np.ravel(tendency(*state.reshape(shape)))

    paths = [solve_ivp(rate, (0, times[-1]), y.ravel(), t_eval=times, rtol=1e-8, atol=1e-10).y.T for y in starts]
    return Case(name, Grid((Axis("x", shape[1]),)), np.reshape(paths, (len(starts), -1, *shape)))


def _random_waves(number: int) -> Case:
    """Waves on a line that drift and forget their past, as weather does. Every other case shows only a part of it."""
    random = random_for("random waves", number)
    waves = np.arange(65)
    memory = np.exp(-(10 ** random.uniform(-3.5, 0)) * (1 + waves / 4) ** random.uniform(0, 1))
    turn = np.exp(1j * waves * random.uniform(0, 0.15))
    sizes = (waves > 0) / (1 + (waves / random.uniform(2, 8)) ** random.uniform(1.5, 5))
    kicks = sizes * (random.standard_normal((80, 3, 1, 65, 2)) @ [1, 1j])
    spectra = [kicks[0]]
    for kick in kicks[1:]:
        spectra.append(memory * turn * spectra[-1] + np.sqrt(1 - memory**2) * kick)
    values = np.fft.irfft(np.stack(spectra, axis=1))
    values = values + values.std() * random.uniform(0, 3) * np.sin(2 * np.pi * np.arange(128) / 128)
    if number % 2:
        return Case(f"random waves {number}", Grid((Axis("x", 64, boundary="open"),)), values[..., :64])
    return Case(f"random waves {number}", Grid((Axis("x", 128),)), values)


def _random_series(number: int) -> Case:
    """A cycle, a random walk and noise, in random amounts."""
    random = random_for("random series", number)
    shape = (3, 60, int(random.integers(1, 5)))
    phases = np.arange(60)[:, None] / random.uniform(6, 40) + random.random((3, 1, shape[2]))
    walk, noise = 10 ** random.uniform(-2, 0, 2)
    values = np.sin(2 * np.pi * phases) + walk * random.standard_normal(shape).cumsum(1)
    return Case(f"random series {number}", Grid(()), values + noise * random.standard_normal(shape))


def _shock_tubes(count: int, seed: int) -> Case:
    """Sod's problem with random pressures, by Rusanov's flux: the density, velocity and pressure."""
    cells, gamma, substeps = 512, 1.4, 8
    is_left = np.arange(cells) < cells // 2
    lows = random_for("shock tube", seed).uniform(0.1, 0.4, (2, count, 1))
    density, pressure = np.where(is_left, 1.0, lows)
    state = np.stack([density, 0 * density, pressure / (gamma - 1)], axis=1)
    frames = []
    for step in range(80 * substeps):
        padded = np.pad(state, ((0, 0), (0, 0), (1, 1)), "edge")
        density, momentum, energy = padded.transpose(1, 0, 2)
        velocity = momentum / density
        pressure = (gamma - 1) * (energy - momentum * velocity / 2)
        if step % substeps == 0:
            frames.append(np.stack([density, velocity, pressure], 1)[..., 1:-1].reshape(count, 3, -1, 4).mean(-1))
        flux = np.stack([momentum, momentum * velocity + pressure, (energy + pressure) * velocity], axis=1)
        speed = (abs(velocity) + np.sqrt(gamma * pressure / density))[:, None]
        faces = (flux[..., 1:] + flux[..., :-1] - np.maximum(speed[..., 1:], speed[..., :-1]) * np.diff(padded)) / 2
        state = state - 0.2 * np.diff(faces)
    return Case("shock tube", Grid((Axis("x", cells // 4, boundary="open"),)), np.stack(frames, axis=1))


def _wake() -> Case:
    """The velocity behind a cylinder at a Reynolds number of 100, by the lattice Boltzmann method."""
    length, width, radius, speed = 128, 56, 5, 0.1
    moves = np.array([(x, y) for x in (0, 1, -1) for y in (0, 1, -1)])
    weights = np.where(moves == 0, 2 / 3, 1 / 6).prod(1)[:, None, None]
    opposite = [moves.tolist().index((-move).tolist()) for move in moves]
    x, y = np.indices((length, width))
    is_solid = np.hypot(x - 24, y - width / 2 - 0.3) < radius

    def equilibrium(density: np.ndarray | float, velocity: np.ndarray) -> np.ndarray:
        along = 3 * np.tensordot(moves, velocity, 1)
        return weights * density * (1 + along + along**2 / 2 - 1.5 * (velocity**2).sum(0))

    stream = np.stack([np.full(x.shape, speed), 0.03 * np.exp(-(((x - 40) / 10) ** 2))])
    inflow = populations = equilibrium(1, stream)
    relaxation = 1 / (0.5 + 3 * speed * 2 * radius / 100)
    frames = []
    for step in range(4000):
        density = populations.sum(0)
        velocity = np.tensordot(moves.T, populations, 1) / density
        if step >= 2000 and step % 20 == 0:
            frames.append(velocity[:, 32:112:2, 4:52:2])
        collided = populations + relaxation * (equilibrium(density, velocity) - populations)
        collided[:, is_solid] = populations[opposite][:, is_solid]
        populations = np.stack([np.roll(some, move, (0, 1)) for some, move in zip(collided, moves, strict=True)])
        populations[:, 0], populations[:, -1] = inflow[:, 0], populations[:, -2]
    return Case("wake", _open_grid(frames[0].shape[1:]), np.stack(frames)[None])


def _public_files(folder: Path) -> Iterator[Case]:
    """Other people's simulations, and measurements."""
    for name, file, variable in (("Burgers with a shock", "burgers_shock", "usol"), ("PINNs' KS", "KS", "uu")):
        values = loadmat(folder / f"pinns/{file}.mat")[variable].T[None, :, None, :-1]
        yield Case(name, Grid((Axis("x", values.shape[-1]),)), values)
    wave = loadmat(folder / "pinns/NLS.mat")["uu"].T
    yield Case("nonlinear Schrödinger", Grid((Axis("x", 256),)), np.stack([wave.real, wave.imag], axis=1)[None])
    for name, letter in (("air temperature", "t"), ("air pressure", "p")):
        values = xr.load_dataset(folder / f"geocat/{letter.upper()}storm.cdf")[letter].values[18:]
        yield Case(name, _open_grid(values.shape[1:]), values[None, :, None])
    surface = xr.load_dataset(folder / "geocat/b003_TS_200-299.nc", decode_times=False)["TS"].values
    yield Case("surface temperature", Sphere(16, 32, "legendre-gauss"), surface[None, :, None, -2::-4, ::4])
    with zipfile.ZipFile(folder / "piv/jet.zip") as archive:
        tables = np.stack([np.loadtxt(archive.open(file), skiprows=1) for file in sorted(archive.namelist())])
    rows = len(np.unique(tables[0, :, 1]))
    jet = tables[..., 2:].transpose(0, 2, 1).reshape(len(tables), 2, -1, 3, rows // 3, 3).mean((3, 5))
    yield Case("measured jet", _open_grid(jet.shape[2:]), jet[None])
    loads = pd.read_csv(folder / "ett/ETTh1.csv", index_col=0).to_numpy()
    yield Case("transformer loads", Grid(()), np.stack([loads[first : first + 120] for first in (1000, 5000, 9000)]))


def _open_grid(shape: tuple[int, ...]) -> Grid:
    return Grid(tuple(Axis(name, size, size, "open") for name, size in zip("xy", shape, strict=True)))

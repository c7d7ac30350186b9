"""Datasets of equations whose solutions are known in closed form, or from SciPy."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import sph_harm_y

from opmix import Axis, Grid, Sphere, Trajectory, write_dataset

TIMES = 0.1 * np.arange(9)


def burgers(random, nu, times, size=64):
    """By the Cole-Hopf transform, on a line of length 2π."""
    x = 2 * np.pi * np.arange(size) / size
    k = np.arange(1, 4)[:, None, None]
    waves = random.uniform(0.1, 0.25, (3, 1, 1)) * np.exp(
        -nu * k**2 * times[:, None] + 1j * (k * x + random.uniform(0, 7, (3, 1, 1)))
    )
    return (-2 * nu * (1j * k * waves).real.sum(0) / (1 + waves.real.sum(0)))[:, None]


def drift(random, nu, times):
    """u_t = ν Δu − 0.5 u_y − 0.25 u_z, between cold walls in x."""
    x, y, z = DOMAINS["drift"].points()
    t = times.reshape(-1, 1, 1, 1)
    total = 0
    for a, b, c in random.integers([1, -2, -2], 3, (8, 3)):
        wave = np.cos(b * (y - 0.5 * t) + c * (z - 0.25 * t) + random.uniform(0, 7))
        total = total + np.exp(-nu * (a * a + b * b + c * c) * t) * np.sin(a * x) * wave
    return total[:, None]


def growing(random, nu, times):
    """u_t = 2 u − u_x + ν Δu / 100, on a line of length 2π."""
    k = np.arange(1, 5)[:, None, None]
    phases = k * (DOMAINS["growing"].axes[0].points() - times[:, None]) + random.uniform(0, 7, k.shape)
    return (random.normal(size=k.shape) * np.exp((2 - nu * k**2 / 100) * times[:, None]) * np.sin(phases)).sum(0)[
        :, None
    ]


def pair(random, nu, times):
    """u_t = ν Δu and v_t = ν Δv / 2, on a periodic line of length 8π."""
    spectra = np.fft.rfft(random.standard_normal((2, 32))) / (1 + np.arange(17))
    return np.fft.irfft(spectra * np.exp(-nu * np.multiply.outer(times, np.outer([1, 0.5], np.arange(17) ** 2)) / 16))


def globe(random, nu, times):
    """u_t = ν Δu on the unit sphere."""
    theta, phi = np.meshgrid(DOMAINS["globe"].colatitudes(), DOMAINS["globe"].longitudes(), indexing="ij")
    modes = [
        (degree, (sph_harm_y(degree, m, theta, phi) * complex(*random.normal(size=2))).real)
        for degree in range(5)
        for m in range(degree + 1)
    ]
    return sum(np.exp(-nu * degree * (degree + 1) * times)[:, None, None, None] * mode for degree, mode in modes)


def pendulum(random, nu, times):
    """θ' = ω, ω' = −9 sin θ − ν ω."""
    start = random.uniform(-2.5, 2.5, 2)
    return solve_ivp(
        lambda _, s: (s[1], -9 * np.sin(s[0]) - nu * s[1]), times[[0, -1]], start, t_eval=times, rtol=1e-10, atol=1e-12
    ).y.T


DOMAINS = {
    "burgers": Grid((Axis("x", 64, 2 * np.pi),)),
    "drift": Grid((Axis("x", 6, np.pi, "zero_value"), Axis("y", 7, 2 * np.pi), Axis("z", 8, 2 * np.pi))),
    "growing": Grid((Axis("x", 32, 2 * np.pi),)),
    "pair": Grid((Axis("x", 32, 8 * np.pi),)),
    "globe": Sphere(8, 16),
    "pendulum": Grid(()),
}


def write_equation(folder, name, noise=0.0, is_uneven=False, count=12):
    random = np.random.default_rng(0)

    def trajectories(count):
        for number in range(count):
            nu = 0.3 + 0.15 * (number % 4)
            times = random.uniform(0.03, 0.2, len(TIMES)).cumsum() if is_uneven else TIMES
            fields = globals()[name](random, nu, times)
            fields = fields + noise * fields.std() * random.standard_normal(fields.shape)
            yield Trajectory(fields, {"nu": nu}, environment=number % 4, times=times)

    about = {
        "domain": DOMAINS[name],
        "fields": {"pendulum": ["theta", "omega"], "pair": ["u", "v"]}.get(name, ["u"]),
        "parameters": ["nu"],
    }
    splits = {"train": trajectories(count), "val": trajectories(2), "id": trajectories(4)}
    write_dataset(folder, splits, family=name, dt=0.1, given_frames=3, **about)
    return folder

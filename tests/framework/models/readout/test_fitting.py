"""Readouts, on cases that they were not fitted to, against quantities that are known in closed form."""

import numpy as np
import pytest
import torch

import opmix
from data_tools.errors import OpmixError
from data_tools.trajectory import Description
from framework.models.readout.features import Snapshots
from framework.models.readout.fitting import fit_readout, readouts_of
from tests.support.quantities import write_discs


def read_out(readout, trajectory, domain):
    """The quantities of a trajectory's frames after the first, or of its only one."""
    fields = torch.tensor(trajectory.fields, dtype=torch.float32)[None]
    frames, before = (fields[:, 1:], fields[:, :-1]) if fields.shape[1] > 1 else (fields, fields)
    static = fields[:, 0, :0] if trajectory.static is None else torch.tensor(trajectory.static)[None]
    params = torch.tensor([list(trajectory.params.values())])
    return readout(Snapshots(domain, frames, before, torch.ones(1, 1), frames[:, :, :0], static, params))[0].numpy()


def fitted(domain, trajectories, names):
    def read(index, start, stop):
        one = trajectories[index]
        return opmix.Trajectory(
            one.fields[start:stop], times=np.arange(start, stop), quantities=one.quantities[start:stop]
        )

    frames = len(trajectories[0].fields)
    description = Description("made up", domain, ("u",), 1.0, int(frames > 1), quantities=names)
    return fit_readout(description, [frames] * len(trajectories), read)


def test_the_forces_on_a_solid_in_a_new_place(tmp_path):
    folder = write_discs(tmp_path / "discs", frames=12)
    readout = readouts_of({"disc": opmix.open_dataset(folder, "train")})["disc"]
    for trajectory in opmix.open_dataset(folder, "id"):
        found, true = read_out(readout, trajectory, readout.description.domain), trajectory.quantities[1:]
        assert found[:, 0].mean() == pytest.approx(true[:, 0].mean(), rel=0.05)
        assert np.abs(found[:, 1] - true[:, 1]).max() < 0.1 * np.abs(true[:, 1]).max()


def line(random, size):
    """Means, an enstrophy, an outflow and a rate, of a wave on a slope."""
    x = (np.arange(size) + 0.5) / size
    height, slope, growth = random.uniform(0.5, 1.5, (3, 1))
    wave = height + growth * np.arange(4)[:, None] / 3
    ones = np.ones_like(wave)
    energy, enstrophy = wave**2 / 2 + slope**2 / 3 - wave * slope / np.pi, 2 * (np.pi * wave) ** 2 + slope**2
    fields = wave * np.sin(2 * np.pi * x) + slope * x
    return opmix.Trajectory(fields[:, None], quantities=np.hstack([energy, enstrophy, slope * ones, growth * ones]))


def test_integrals_of_several_kinds_hold_at_another_resolution():
    random = np.random.default_rng(0)
    grid = opmix.Grid((opmix.Axis("x", 64, boundary="open"),))
    readout = fitted(grid, [line(random, 64) for _ in range(30)], ("energy", "enstrophy", "outflow", "growth"))
    new = line(random, 96)
    np.testing.assert_allclose(read_out(readout, new, grid.resized([96])), new.quantities[1:], rtol=0.03)


def ring():
    radii, angles = np.meshgrid(np.linspace(0.3, 1, 6), np.arange(24) * np.pi / 12, indexing="ij")
    whole = opmix.Mesh(np.stack([radii * np.cos(angles), radii * np.sin(angles)], -1).reshape(-1, 2))
    return opmix.Mesh(whole.positions, whole.cells[(whole.cells >= 24).any(1)])


@pytest.mark.parametrize("domain", [ring(), opmix.Sphere(8, 16)], ids=["mesh", "sphere"])
def test_steady_samples_on_other_geometries(domain):
    random = np.random.default_rng(0)
    if isinstance(domain, opmix.Mesh):
        shapes = np.stack([domain.positions[:, 0], domain.positions[:, 1], np.square(domain.positions).sum(1)])
    else:
        polar, east = np.meshgrid(domain.colatitudes(), domain.longitudes(), indexing="ij")
        shapes = np.stack([np.sin(polar) * np.cos(east), np.sin(polar) * np.sin(east), np.cos(polar)])
    amounts = random.uniform(1, 2, (41, 3))
    results = np.stack([amounts[:, 0], np.square(amounts[:, :2]).sum(1)], 1)
    *samples, new = (
        opmix.Trajectory(np.tensordot(own, shapes, 1)[None, None], quantities=result[None])
        for own, result in zip(amounts, results, strict=True)
    )
    np.testing.assert_allclose(
        read_out(fitted(domain, samples, ("force", "work")), new, domain), new.quantities, rtol=0.03
    )


def test_noise_is_not_learned_and_a_quantity_with_no_value_is_refused():
    random = np.random.default_rng(0)
    grid = opmix.Grid((opmix.Axis("x", 16),))
    runs = [opmix.Trajectory(random.normal(size=(9, 1, 16)), quantities=random.normal(size=(9, 1))) for _ in range(9)]
    assert fitted(grid, runs, ("noise",)).regressions[0].misfit > 0.9
    for run in runs:
        run.quantities[:] = np.nan
    with pytest.raises(OpmixError, match="no value of noise"):
        fitted(grid, runs, ("noise",))

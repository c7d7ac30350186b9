"""Trajectories that each have a mesh of their own, from the shards to a forecast."""

from unittest import mock

import meshio
import numpy as np
import pytest
import torch
import xarray

import opmix
from data_tools.geometry import finite_elements
from data_tools.solvers.lobed_plates import DT, LobedPlates, plate
from data_tools.sources.generation import solve
from launchers.cli import main
from tests.support.data import generated
from tests.support.ranks import run_on_ranks
from tests.support.reference import distance
from tests.support.warm import warm_jobs

SMOKE = ("size=smoke", "cluster=local")
pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")


@pytest.fixture(scope="module")
def plates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plates") / "lobed_plates"
    generated(LobedPlates(8), folder, environments=3, trajectories=2)
    return folder


@pytest.fixture(scope="module")
@warm_jobs()
def run(plates):
    return opmix.launch(
        "recipe=fit", *SMOKE, f"dataset={plates}", "evaluate.members=2", f"run_dir={plates.parent / 'run'}"
    )


def test_a_population_grows_by_its_equation_on_any_plate():
    """Nothing flows out, so the total grows by the integral of u (1 − u)."""
    family = LobedPlates(16)
    params = {"lobes": 5, "diffusivity": 0.05}
    (arrays,) = solve(family, [params], [family.draw(params, np.random.default_rng(0))])
    u = arrays["fields"][:, 0]
    shares = arrays["mesh"].area_shares()
    total, growth = u @ shares, u * (1 - u) @ shares
    assert total[2:] - total[:-2] == pytest.approx(DT / 3 * (growth[2:] + 4 * growth[1:-1] + growth[:-2]), rel=5e-3)
    assert plate(3, 0.3, 1.0, 40).cell_sizes.sum() == pytest.approx(np.pi * (1 + 0.3**2 / 2), rel=2e-3)


def test_meshes_come_back_from_the_shards_with_their_modes(tmp_path):
    meshes = [plate(lobes, 0.3, 0.0, size) for lobes, size in ((2, 8), (4, 10))]
    written = [opmix.Trajectory(np.random.default_rng(0).random((70, 1, *mesh.shape)), mesh=mesh) for mesh in meshes]
    opmix.write_dataset(tmp_path / "d", {"train": iter(written)}, family="f", domain=None, fields=["u"])
    dataset = opmix.open_dataset(tmp_path / "d")
    for index, expected in enumerate(written):
        found = dataset.read(index, 60, 68)
        assert found.mesh == expected.mesh and found.fields == pytest.approx(expected.fields[60:68])
        solved = finite_elements.eigenmodes(expected.mesh, 5).values
        with mock.patch.object(finite_elements, "_solved", side_effect=AssertionError):
            assert finite_elements.eigenmodes(found.mesh, 5).values == pytest.approx(solved)
    means = [(one.fields[:, 0] @ one.mesh.area_shares()).mean() for one in written]
    assert dataset.manifest.statistics["fields"].mean[0] == pytest.approx(np.mean(means))
    with pytest.raises(opmix.OpmixError, match="domain=None"):
        opmix.write_dataset(tmp_path / "e", {"train": written}, family="f", domain=meshes[0], fields=["u"])


def test_runs_on_different_meshes_are_imported(tmp_path, imported):
    meshes = [plate(lobes, 0.3, 0.0, 8) for lobes in (2, 3, 4)]
    for number, mesh in enumerate(meshes):
        (tmp_path / f"runs/case_{number}").mkdir(parents=True)
        for frame in range(4):
            cells = [("triangle", mesh.cells)]
            values = {"u": mesh.positions[:, 0] + frame}
            meshio.write_points_cells(
                tmp_path / f"runs/case_{number}/u_{frame}.vtu", np.pad(mesh.positions, ((0, 0), (0, 1))), cells, values
            )
    dataset = imported(tmp_path / "runs", "--split=train=1")
    assert sorted(len(one.mesh.positions) for one in dataset) == sorted(len(mesh.positions) for mesh in meshes)
    assert all(one.fields[3, 0] == pytest.approx(one.mesh.positions[:, 0] + 3) for one in dataset)


def test_scores_are_weighted_by_each_meshs_own_areas(run, plates):
    model = opmix.load(run)
    errors = []
    for one in opmix.open_dataset(plates, "ood"):
        forecast = model.rollout(one.fields[None, :3], 13, params=one.params, domain=one.mesh)[0].detach().numpy()
        errors.append(np.mean((forecast - one.fields[3:]) ** 2 @ one.mesh.area_shares()))
    assert run.metrics["families"]["lobed_plates"]["ood"]["mse"] == pytest.approx(np.mean(errors), rel=1e-4)


def test_renumbering_the_points_renumbers_the_forecast(run, plates):
    one = opmix.open_dataset(plates, "ood")[0]
    order = np.random.default_rng(0).permutation(len(one.mesh.positions))
    renumbered = opmix.Mesh(one.mesh.positions[order], np.argsort(order)[one.mesh.cells])
    model = opmix.load(run)
    history = one.fields[None, :3]
    expected = model.rollout(history, 5, params=one.params, domain=one.mesh)[..., order]
    assert torch.allclose(
        model.rollout(history[..., order], 5, params=one.params, domain=renumbered), expected, atol=1e-4
    )
    assert (expected[:, -1] - torch.from_numpy(history[:, -1][..., order])).abs().max() > 0.02


def test_predict_writes_one_trajectory_on_its_mesh(run, plates, tmp_path, capsys):
    command = ["predict", str(run.folder), str(plates), "--split=ood", "--steps=2", "--out", str(tmp_path / "f.nc")]
    assert main(command) == 1 and "--trajectories N" in capsys.readouterr().err
    assert main([*command, "--trajectories=1"]) == 0
    one = opmix.open_dataset(plates, "ood")[1]
    expected = opmix.load(run).rollout(one.fields[None], 2, params=one.params, domain=one.mesh).detach().numpy()
    assert xarray.load_dataset(tmp_path / "f.nc")["u"].values.squeeze() == pytest.approx(expected.squeeze(), abs=1e-5)
    assert main(["export", str(run.folder), "--out", str(tmp_path / "export")]) == 0


@pytest.mark.parametrize(
    ("override", "message"), [("backbone=fno", "modes of different meshes"), ("recipe=continuous", "needs one for all")]
)
def test_what_needs_one_mesh_is_refused_before_any_job(plates, override, message, capsys):
    overrides = {"recipe": "fit", "dataset": plates, "dry_run": "true"} | dict([override.split("=")])
    assert main(["launch", *SMOKE, *(f"{key}={value}" for key, value in overrides.items())]) == 1
    assert message in capsys.readouterr().err


def test_a_dry_run_estimates_it(plates):
    assert main(["launch", *SMOKE, "recipe=fit", f"dataset={plates}", "dry_run=true"]) == 0


@pytest.mark.slow
def test_four_ranks_take_the_steps_of_one(plates, tmp_path):
    plan = {"families": ["lobed_plates"], "steps": 3, "model": {"kernel": "smooth"}}
    for count, placement in ((1, (1, 1, 1)), (4, (2, 1, 2))):
        (folder := tmp_path / f"ranks {count}").mkdir()
        case = {
            "action": "train",
            "placement": placement,
            "run": str(tmp_path / str(count)),
            "zero": 3 * (count > 1),
            **plan,
        }
        run_on_ranks(count, [case], plates.parent, folder)
    assert distance(*(opmix.load(tmp_path / str(count)).state_dict() for count in (4, 1))) < 1e-5

import contextlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from data_tools.solvers.burgers import Burgers
from data_tools.solvers.conduction import Heat
from data_tools.solvers.diffusion_reaction import DiffusionReaction
from data_tools.solvers.navier_stokes import NavierStokes
from data_tools.solvers.shallow_water import ShallowWater
from data_tools.solvers.spherical_shallow_water import SphericalShallowWater
from data_tools.sources.generation import Generation
from opmix import OpmixError, open_dataset
from tests.support.data import generated, tiny_generation

FAMILIES = [DiffusionReaction(12), NavierStokes(8), Burgers(8), ShallowWater(16), Heat(16), SphericalShallowWater(8)]
# Frames, end time, and each parameter's intervals in and out of distribution.
PAPER = {
    "diffusion_reaction": (
        21,
        20,
        {"Du": ([1e-3, 2e-3], [2e-3, 3e-3]), "Dv": ([5e-3, 1e-2], [1e-2, 1.5e-2]), "k": ([5e-3, 1e-2], [1e-2, 1.5e-2])},
    ),
    "navier_stokes": (31, 50, {"nu": ([1e-5, 1e-3], [5e-6, 8e-6, 1.2e-3, 2e-3])}),
    "burgers": (21, 1, {"nu": ([5e-3, 5e-2], [2.5e-3, 4e-3, 6e-2, 1e-1])}),
    "shallow_water": (21, 1, {"radius": ([0.3, 0.63], [0.63, 0.7])}),
    "heat": (21, 5, {"m1": ([1, 2], [2, 3]), "m2": ([5, 10], [10, 15]), "m3": ([1, 2], [2, 3])}),
    "spherical_shallow_water": (
        21,
        72000,
        {"rotation": ([5.4e-5, 9.12e-5], [9.11e-5, 1.28e-4]), "depth": ([8e3, 12e3], [12e3, 14e3])},
    ),
}


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_a_family_follows_its_protocol_whatever_the_batching(family, tmp_path):
    together = generated(family, tmp_path / "together", trajectories=2)
    apart = generated(family, tmp_path / "apart", trajectories=2, trajectories_per_shard=3)
    for one, other in zip(together, apart, strict=True):
        np.testing.assert_allclose(one.fields, other.fields, atol=1e-4 * np.abs(one.fields).max())
    assert len({trajectory.fields.tobytes() for trajectory in together}) == len(together) == 8
    frames, end, ranges = PAPER[together.description.family]
    assert (len(together[0].times), together[0].times[-1]) == (frames, pytest.approx(end))
    for name, (inside, outside) in ranges.items():
        for split, ends in (("train", inside), ("val", inside), ("id", inside), ("ood", outside)):
            values = [trajectory.params[name] for trajectory in open_dataset(tmp_path / "together", split)]
            hits = np.array([[low <= value <= high for low, high in np.reshape(ends, (-1, 2))] for value in values])
            assert hits.any(1).all() and hits.any(0).all()


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_a_gpu_makes_the_same_trajectories(family, tmp_path):
    list(Generation(family, tiny_generation(), tmp_path / "gpu").run("cuda"))
    for gpu, cpu in zip(open_dataset(tmp_path / "gpu"), generated(family, tmp_path / "cpu"), strict=True):
        np.testing.assert_allclose(gpu.fields[:10], cpu.fields[:10], atol=1e-3 * np.abs(cpu.fields).max())


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.tar")}


def test_generation_resumes_by_shard_and_is_then_cached(tmp_path):
    def generation(name):
        return Generation(Heat(8), tiny_generation(4, trajectories_per_shard=1), tmp_path / name)

    shards = generation("broken").run()
    for _ in range(3):
        next(shards)
    os.truncate(tmp_path / "broken/train-00001.tar", 3000)
    before = stamps(tmp_path / "broken")
    assert not generation("broken").is_complete()
    list(generation("broken").run())
    after = stamps(tmp_path / "broken")
    assert [after[name] == before[name] for name in sorted(before)] == [True, False, True]
    assert list(generation("broken").run()) == [] and stamps(tmp_path / "broken") == after

    for task in (1, 2, 0):
        assert not generation("shared").is_complete()
        list(generation("shared").run(task=task, tasks=3))
    assert (tmp_path / "shared/manifest.json").read_text() == (tmp_path / "broken/manifest.json").read_text()


@pytest.mark.parametrize("tasks", [1, 4], ids=["four launches", "one array"])
def test_tasks_that_share_no_locks_make_the_same_dataset(tmp_path, monkeypatch, tasks):
    def generate(name, task=0, tasks=1):
        list(Generation(Heat(8), tiny_generation(2, trajectories_per_shard=2), tmp_path / name).run("cpu", task, tasks))

    def files(name):
        return {path.name: path.read_bytes() for path in (tmp_path / name).glob("[!.]*")}

    generate("alone")
    monkeypatch.setattr("data_tools.stores.folder.FileLock", lambda path: contextlib.nullcontext())
    for trial in map(str, range(5)):
        with ThreadPoolExecutor(4) as nodes:
            list(nodes.map(generate, [trial] * 4, [task % tasks for task in range(4)], [tasks] * 4))
        assert files(trial) == files("alone")


@pytest.mark.parametrize("finished", [True, False])
def test_other_settings_are_refused_by_name(tmp_path, finished):
    shards = Generation(Heat(8), tiny_generation(), tmp_path).run()
    _ = list(shards) if finished else next(shards)
    before = stamps(tmp_path)
    with pytest.raises(OpmixError, match=r"solver\.resolution: 8 -> 12; generation\.seed: 0 -> 1"):
        list(Generation(Heat(12), tiny_generation(seed=1), tmp_path).run())
    assert stamps(tmp_path) == before


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(OpmixError, match="holds other files"):
        generated(Heat(8), tmp_path)


@pytest.mark.parametrize("value", [torch.nan, 1e12])
def test_a_diverged_solution_never_reaches_a_shard(tmp_path, value):
    @dataclass(frozen=True)
    class Unstable(Heat):
        def solve(self, drawn, params):
            solution = super().solve(drawn, params)
            solution.fields[-1, -1, 0, 0, 0] = value
            return solution

    with pytest.raises(OpmixError, match="diverged on train trajectory 1"):
        generated(Unstable(8), tmp_path)
    assert not list(tmp_path.glob("*.tar")) and not (tmp_path / "manifest.json").exists()


def test_a_dataset_from_before_a_setting_existed_counts_as_made_with_its_default(tmp_path):
    family = NavierStokes(resolution=8, frames=11)
    folder = tmp_path / "d"
    generated(family, folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["source"]["solver"]["amplitude"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    generated(family, folder)
    with pytest.raises(OpmixError, match="amplitude"):
        generated(NavierStokes(resolution=8, frames=11, amplitude=0.5), folder)

"""A dataset that is overwritten stays whole until the new one is."""

from pathlib import Path

import fsspec
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opmix
from data_tools.format import building, shards, writing
from data_tools.solvers import FAMILIES
from data_tools.sources.downloads import Download, DownloadSettings
from data_tools.sources.generation import Generation, GenerationSettings, SplitSize
from tests.support.importing import npy, stacked


def runs(seed):
    return np.random.default_rng(seed).standard_normal((4, 6, 1, 16)).astype(np.float32)


def write(place, folder, seed, overwrite=True, **options):
    names = {"family": "f", "domain": opmix.Grid([opmix.Axis("x", 16)]), "fields": ["u"]}
    opmix.write_dataset(place, {"train": map(opmix.Trajectory, runs(seed))}, **names, overwrite=overwrite, **options)


def import_(place, folder, seed):
    file = npy(folder / f"{seed}.npy", runs(seed))
    opmix.import_dataset(file, place, axes="sample,time,field,x", split="train=1", periodic="x", overwrite=True)


def generate(place, folder, seed):
    family = FAMILIES.build("solver", {"_target_": "darcy", "resolution": 8})
    generation = Generation(family, GenerationSettings(seed, *[SplitSize(1, 2)] * 4, trajectories_per_shard=1), place)
    generation.overwrite()
    list(generation.run())


@pytest.fixture(params=["folder", "address"])
def place(request, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1)  # a shard for each trajectory
    return str(tmp_path / "d") if request.param == "folder" else f"memory://{tmp_path.name}/d"


@pytest.mark.parametrize("writer", [write, import_, generate])
@pytest.mark.parametrize("failure", [OSError, opmix.OpmixError])
def test_a_write_that_fails_midway_leaves_the_old_dataset(place, writer, failure, tmp_path, monkeypatch):
    writer(place, tmp_path, seed=0)
    old = stacked(opmix.open_dataset(place))
    begun = []

    def fail_at_the_third(*arguments):
        assert_array_equal(stacked(opmix.open_dataset(place)), old)
        begun.append(arguments)
        if len(begun) == 3:
            raise failure("cut off")
        return shards.write_shard(*arguments)

    with monkeypatch.context() as patch, pytest.raises(failure, match="cut off"):
        for module in (building, writing):
            patch.setattr(module, "write_shard", fail_at_the_third)
        writer(place, tmp_path, seed=1)
    assert_array_equal(stacked(opmix.open_dataset(place)), old)
    for target in (place, tmp_path / "fresh"):
        writer(target, tmp_path, seed=2)
    manifest = opmix.open_dataset(place).manifest
    assert_array_equal(stacked(opmix.open_dataset(place)), stacked(opmix.open_dataset(tmp_path / "fresh")))
    files, root = fsspec.url_to_fs(place)
    assert {Path(file).name for file in files.find(root)} == {
        "manifest.json",
        *(shard.file for shard in manifest.shards),
    }


def test_a_dataset_that_replaced_another_can_be_added_to(place, tmp_path):
    for seed in (0, 1):
        write(place, tmp_path, seed)
    write(place, tmp_path, seed=2, overwrite=False, append=True)
    assert_array_equal(stacked(opmix.open_dataset(place)), np.concatenate([runs(1), runs(2)]))


def test_the_tasks_of_a_launch_replace_a_dataset_only_when_the_last_has_ended(place, tmp_path):
    write(place, tmp_path, seed=0)
    settings = DownloadSettings("f", options={"axes": "sample,time,field,x", "split": "train=1"})
    file = npy(tmp_path / "u.npy", runs(1))
    for task in (2, 0, 1):
        assert_array_equal(stacked(opmix.open_dataset(place)), runs(0))
        list(Download(settings, str(file), place, overwrite=True).run("cpu", task, 3))
    assert_array_equal(stacked(opmix.open_dataset(place)), runs(1))

import json
import tarfile

import numpy as np
import pytest
import webdataset

from data_tools.format import shards
from data_tools.viewing.inspection import inspect_dataset
from framework.models.settings import FamilySpec
from opmix import Axis, Grid, OpmixError, Sphere, Trajectory, open_dataset, write_dataset
from tests.support.data import write_toy

LINE = Grid((Axis("x", 5),))


def write(folder, arrays, split="train", domain=LINE, **more):
    fields = [f"f{number}" for number in range(arrays[0].shape[1])]
    write_dataset(folder, {split: map(Trajectory, arrays)}, family="nu0.01", domain=domain, fields=fields, **more)
    return open_dataset(folder)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("frames", [2, 16, 17, 64, 65, 112, 113, 200])
def test_trajectories_come_back_whole_and_in_any_window(tmp_path, monkeypatch, frames):
    monkeypatch.setattr(shards, "SHARD_BYTES", 3000)
    arrays = noise(3, frames, 2, 5)
    dataset = write(tmp_path / "d", arrays, dt=0.5)
    np.testing.assert_array_equal([trajectory.fields for trajectory in dataset], arrays)
    np.testing.assert_array_equal(dataset[1].times, 0.5 * np.arange(frames))
    for start, stop in np.sort(np.random.default_rng(1).integers(frames, size=(20, 2))):
        np.testing.assert_array_equal(dataset.read(2, start, stop + 1).fields, arrays[2, start : stop + 1])
    assert (len(dataset.manifest.shards) > 1) == (frames >= 64)


@pytest.mark.parametrize(("start", "stop"), [(-2, 4), (2, 2), (3, 1), (4, 6), (0, -1)])
def test_a_range_without_frames_is_named(tmp_path, start, stop):
    with pytest.raises(IndexError, match=f"Frames {start}:{stop} cannot be read: trajectory 1 has frames 0:4"):
        write(tmp_path / "d", noise(2, 4, 1, 5)).read(1, start, stop)


def test_stock_webdataset_reads_every_shard(toys):
    dataset = open_dataset(toys / "box")
    files = [str(toys / "box" / shard.file) for shard in dataset.manifest.shards]
    samples = list(webdataset.WebDataset(files, shardshuffle=False).decode())
    assert len(samples) == len(dataset) == 17
    for sample, trajectory in zip(samples, dataset, strict=True):
        assert sample["json"]["params"] == trajectory.params
        assert sample["json"]["family"] == trajectory.family == "box"
        for name in ("fields", "static", "forcing"):
            np.testing.assert_array_equal(sample[f"{name}.npy"], getattr(trajectory, name))


def test_statistics_match_two_passes_at_a_large_offset(tmp_path):
    arrays = (1e6 + 1e-2 * noise(4, 150, 1, 5).astype(float).cumsum(1)).astype(np.float32)
    statistics = write(tmp_path / "d", arrays).manifest.statistics
    exact = arrays.astype(float)
    for group, values in (("fields", exact), ("increments", np.diff(exact, axis=1))):
        assert statistics[group].mean[0] == pytest.approx(values.mean(), rel=1e-13, abs=1e-13)
        assert statistics[group].std[0] == pytest.approx(values.std(), rel=1e-8)


def test_statistics_on_the_sphere_are_weighted_by_area(tmp_path):
    sphere = Sphere(9, 6, "equiangular")
    field = np.broadcast_to(np.cos(sphere.colatitudes())[:, None] ** 2, (1, 2, 1, 9, 6))
    assert write(tmp_path / "d", field, domain=sphere).manifest.statistics["fields"].mean[0] == pytest.approx(1 / 3)


def test_a_dataset_with_no_train_split_cannot_be_trained_on(tmp_path):
    with pytest.raises(OpmixError, match="no training statistics"):
        FamilySpec.of(write(tmp_path / "d", noise(1, 3, 1, 5), split="id").manifest)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (np.full((3, 1, 5), np.nan), r"trajectory 1: fields\[0, 0, 0\] is not finite"),
        (np.full((3, 1, 5), 1e60), "not finite in float32"),
        (np.ones((3, 1, 5), complex), "only real numbers"),
        (np.ones((3, 5, 1)), r"shape \(3, 5, 1\)"),
        (np.ones((1, 1, 5)), "none is left to predict"),
    ],
)
def test_a_bad_trajectory_is_named_and_nothing_is_left(tmp_path, second, message):
    with pytest.raises(OpmixError, match=message):
        write(tmp_path / "d", [np.ones((3, 1, 5)), second])
    assert not list(tmp_path.iterdir())


def test_an_existing_dataset_is_never_overwritten(tmp_path):
    first = write(tmp_path / "d", noise(1, 3, 1, 5))[0].fields
    with pytest.raises(OpmixError, match="not empty"):
        write(tmp_path / "d", noise(2, 4, 1, 5))
    np.testing.assert_array_equal(open_dataset(tmp_path / "d")[0].fields, first)


def cut_at_a_member(path):
    with tarfile.open(path) as tar:
        boundary = tar.getmembers()[4].offset
    path.write_bytes(path.read_bytes()[:boundary])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[700] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [cut_at_a_member, flip_a_bit, lambda path: path.unlink()])
@pytest.mark.parametrize("read", [lambda folder: list(open_dataset(folder)), inspect_dataset])
def test_a_damaged_shard_is_named(tmp_path, damage, read):
    damage(write_toy(tmp_path / "d", "line") / "train-00000.tar")
    with pytest.raises(OpmixError, match=r"train-00000\.tar is (damaged|missing)"):
        read(tmp_path / "d")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=4), "Upgrade opmix"),
        (lambda manifest: manifest.pop("statistics"), "damaged.*statistics"),
        (lambda manifest: manifest["shards"][0].update(file="../other.tar"), "refused"),
        (lambda manifest: manifest["shards"][0].update(file="pipe:true x.tar"), "refused"),
    ],
)
def test_a_strange_manifest_is_refused(tmp_path, change, message):
    path = write_toy(tmp_path / "d", "line") / "manifest.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))
    with pytest.raises(OpmixError, match=message):
        open_dataset(tmp_path / "d")

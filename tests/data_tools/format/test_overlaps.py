"""`write_dataset` puts no frame in two splits, and adds only what is new."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opmix import Axis, Grid, OpmixError, Trajectory, open_dataset, write_dataset
from tests.support.data import ROOT
from tests.support.importing import noise


def write(folder, given_frames=2, **options):
    splits = {split: options.pop(split) for split in ("train", "val", "id") if split in options}
    domain = Grid([Axis("x", size) for size in next(iter(splits.values()))[0].shape[2:]])
    splits = {split: map(Trajectory, arrays) for split, arrays in splits.items()}
    write_dataset(folder, splits, family="f", domain=domain, fields=["u"], given_frames=given_frames, **options)


def assert_holds(folder, **expected):
    assert open_dataset(folder).manifest.splits == tuple(expected)
    for split, arrays in expected.items():
        assert [one.fields.tolist() for one in open_dataset(folder, split)] == [array.tolist() for array in arrays]


def test_frames_that_two_splits_are_given_stay_in_the_held_out_one(tmp_path):
    a, b, c = noise(3, 12, 1, 8)
    with pytest.warns(UserWarning, match="shares frames with the id split"):
        write(tmp_path / "d", train=[a.astype(float), b, c[:8]], val=[a], id=[a, c[7:]])
    assert_holds(tmp_path / "d", train=[b, c[:7]], id=[a, c[7:]])
    assert sorted(path.name for path in (tmp_path / "d").iterdir()) == [
        "id-00000.tar",
        "manifest.json",
        "train-00000.tar",
    ]
    statistics = open_dataset(tmp_path / "d").manifest.statistics["fields"]
    assert statistics.mean == pytest.approx([np.concatenate([b, c[:7]]).mean()], abs=1e-6)
    with pytest.raises(OpmixError, match="train trajectory 0 shares frames with the id split"):
        write(tmp_path / "e", train=[a], id=[a])
    assert not (tmp_path / "e").exists()


@pytest.mark.filterwarnings("error")
def test_waves_of_other_speeds_may_pass_through_the_same_frames(tmp_path):
    states = noise(30, 1, 8)
    splits = {split: [Trajectory(states[::c][:10], {"c": c})] for split, c in (("train", 1), ("id", 2), ("ood", 3))}
    write_dataset(tmp_path / "d", splits, family="f", domain=Grid([Axis("x", 8)]), fields=["u"], parameters=["c"])
    assert_holds(tmp_path / "d", train=[states[:10]], id=[states[:20:2]], ood=[states[::3]])


@pytest.mark.parametrize(
    ("points", "storage"), [(8, {}), (1200, {}), (300, {"compress": True}), (300, {"precision": "float16"})]
)
def test_a_run_that_grew_is_as_if_it_were_written_whole(tmp_path, points, storage):
    a, b, c = noise(3, 150, 1, points)
    write(tmp_path / "d", train=[a[:70], b[:5]], id=[c[:9]], **storage)
    for grown in ({"train": [a[:71]]}, {"train": [a[70:], b[:5]], "id": [c[:11]]}, {"train": [a]}):
        with pytest.warns(UserWarning, match="in the dataset already"):
            write(tmp_path / "d", **grown, append=True)
    write(tmp_path / "d", train=[-b], append=True)
    write(tmp_path / "whole", train=[a, b[:5], -b], id=[c[:11]], **storage)
    added, whole = (open_dataset(tmp_path / name) for name in ("d", "whole"))
    for ours, theirs in zip(added, whole, strict=True):
        assert_array_equal(ours.fields, theirs.fields)
        assert_array_equal(ours.times, theirs.times)
    assert_array_equal(added.read(0, 68, 74).fields, whole[0].fields[68:74])
    for group, moments in whole.manifest.statistics.items():
        assert_allclose(list(vars(added.manifest.statistics[group]).values()), list(vars(moments).values()), atol=1e-6)
    with pytest.raises(OpmixError, match="train trajectory 0 shares frames with the dataset's id split"):
        write(tmp_path / "d", train=[c[8:20]], append=True)


@pytest.mark.parametrize("name", ["format-1/dataset", "format-2/half", "format-2/compressed", "format-2/meshes"])
def test_a_dataset_of_an_earlier_format_knows_its_frames(tmp_path, name):
    dataset = open_dataset(shutil.copytree(ROOT / "tests/fixtures" / name, tmp_path / "d"), "train")
    about = vars(dataset.description) | ({"domain": None} if dataset.description.has_own_meshes else {})
    new = replace(dataset[0], fields=dataset[0].fields + 1)
    with pytest.warns(UserWarning, match="in the dataset already"):
        write_dataset(tmp_path / "d", {"train": [*dataset, new]}, **about, append=True)
    assert len(open_dataset(tmp_path / "d", "train")) == len(dataset) + 1
    assert set(dataset.manifest.shards) < set(open_dataset(tmp_path / "d").manifest.shards)

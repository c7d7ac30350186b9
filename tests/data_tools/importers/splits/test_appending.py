"""Appending adds only what is new, by the rules of the first import; and files that have changed are noticed."""

import itertools
import json
import os

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

from data_tools.importers.from_python import import_dataset
from data_tools.importers.importing import Import, ImportRequest, import_files
from data_tools.sources.downloads import Download, DownloadSettings
from opmix import OpmixError, open_dataset
from tests.support.importing import hdf5, noise, npy
from tests.support.splits import BARE, as_set, frames_by_split, import_runs, lengths, save_runs


def as_released(folder):
    """Take from a manifest what version 0.1.0 did not record."""
    content = json.loads((folder / "manifest.json").read_text())
    for key in ("checksum", "rules", "stated", "ignores_names", "own_step"):
        del content["source"][key]
    (folder / "manifest.json").write_text(json.dumps(content))


def record(values, start, stop):
    times = ("time", np.arange(start, stop) * 6, {"units": "hours since 2020-01-01"})
    return xarray.Dataset({"u": (("time", "x"), values[start:stop])}, {"time": times, "x": np.arange(values.shape[1])})


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_record_that_grew_keeps_its_order_in_time(tmp_path, precision):
    values = noise(200, 256)
    out = tmp_path / "out"
    import_dataset(record(values, 20, 120), out, periodic="x", precision=precision)
    assert lengths(out) == {"train": [68], "val": [15], "id": [15]}
    for start, stop in ((20, 121), (0, 150), (170, 200)):
        import_dataset(record(values, start, stop), out, append=True)
    assert lengths(out) == {"train": [68, 20], "val": [15], "id": [45, 30]}
    for one in open_dataset(out):
        assert_allclose(one.fields[:, 0], values[one.times.astype(int) // 6], atol=2e-3 * (precision == "float16"))
    with pytest.raises(OpmixError, match="none of their frames is new"):
        import_dataset(record(values, 0, 150), out, append=True)


@pytest.mark.parametrize("kind", ["readings", "rest"])
def test_a_record_grows_by_frames_that_equal_earlier_ones(tmp_path, kind):
    values = np.round(noise(300, 1) * 4) if kind == "readings" else noise(300, 8)
    values[260:] = values[100:140][::-1] if kind == "readings" else values[259]
    for stop in (270, 273, 300):
        import_dataset(record(values, 0, stop).squeeze(drop=True), tmp_path / "out", append=stop > 270)
    assert lengths(tmp_path / "out") == {"train": [188], "val": [40], "id": [70]}


def test_a_record_that_came_to_rest_early_is_not_added_again(tmp_path):
    values = noise(100, 8)
    values[75:] = values[75]
    import_dataset(record(values, 0, 100), tmp_path / "out")
    with pytest.raises(OpmixError, match="none of their frames is new"):
        import_dataset(record(values, 0, 100), tmp_path / "out", append=True)


def test_a_folder_that_grew_keeps_the_options_and_the_shares(tmp_path):
    runs = noise(20, 20, 16)
    options = {"frames": "::2", "stride": 2, "dt": 0.5, "fields": "heat", "split": "train=0.6,val=0.2,id=0.2"}
    out, _ = import_runs(tmp_path, runs[:10, :16], param="nu=0.1", **options)
    save_runs(tmp_path / "runs", runs[9:], first=9)
    notes = import_dataset(tmp_path / "runs", out, append=True)
    assert lengths(out) == {"train": [8] * 6 + [10] * 6, "val": [8, 8, 10, 10], "id": [8, 10, 10, 10]}
    assert set().union(*frames_by_split(out).values()) == as_set(*runs[:9, :16:2, ::2], *runs[9:, ::2, ::2])
    assert "As in the first import" in " ".join(notes)
    other = save_runs(tmp_path / "other", -runs[:1])
    with pytest.raises(OpmixError, match="Give their own value, as in --param nu="):
        import_dataset(other, out, append=True)
    import_dataset(other, out, append=True, param="nu=0.2")


def test_a_given_time_step_is_not_passed_on_to_files_that_have_another(tmp_path):
    values = noise(60, 8)
    import_dataset(record(values, 0, 20), tmp_path / "out", dt=1, split="train=1")
    import_dataset(record(values, 0, 30), tmp_path / "out", append=True)
    slower = record(values, 30, 60).isel(time=slice(None, None, 2))
    with pytest.raises(OpmixError, match=r"a time step of 12.*Give --dt 1 "):
        import_dataset(slower, tmp_path / "out", append=True)
    import_dataset(slower, tmp_path / "out", append=True, dt=1)
    assert lengths(tmp_path / "out") == {"train": [30, 15]}


def test_a_test_folder_is_held_out_unless_the_first_import_passed_over_that_name(tmp_path):
    runs = noise(6, 6, 8)
    for name, options in (("train", {"split": "train=0.7,val=0.3"}), ("test", {})):
        import_dataset(save_runs(tmp_path / "first" / name, runs[:3]), tmp_path / name, **BARE, **options)
    import_dataset(save_runs(tmp_path / "more/test", runs[3:]), tmp_path / "train", append=True)
    assert frames_by_split(tmp_path / "train")["id"] == as_set(*runs[3:])
    import_dataset(save_runs(tmp_path / "first/test", runs), tmp_path / "test", append=True)
    assert [len(some) for some in lengths(tmp_path / "test").values()] == [4, 1, 1]


@pytest.mark.parametrize("types", [("f2", "f4"), ("f4", "f2")])
def test_frames_are_known_again_in_a_file_of_another_precision(tmp_path, types):
    runs = noise(4, 6, 16)
    out, _ = import_runs(tmp_path, runs[:3].astype(types[0]))
    import_dataset(save_runs(tmp_path / "more", runs.astype(types[1])), out, append=True)
    assert lengths(out) == {"train": [6, 6], "val": [6], "id": [6]}


def test_another_kind_of_file_does_not_need_the_first_ones_axes(tmp_path):
    runs = noise(4, 6, 8)
    out, _ = import_runs(tmp_path, runs[:3])
    import_dataset(xarray.DataArray(runs[2:], dims=["sample", "time", "x"]), out, append=True)
    assert frames_by_split(out) == {"train": as_set(runs[0], runs[3]), "val": as_set(runs[1]), "id": as_set(runs[2])}


@pytest.mark.parametrize("is_released", [False, True])
def test_parameters_out_of_distribution_never_go_to_train(tmp_path, is_released):
    viscosities = [0.1, 0.2, 0.3, 0.4, 0.8, 0.9, 0.25, 0.6, 0.8, 2.0]
    for number, (nu, run) in enumerate(zip(viscosities, noise(10, 6, 8), strict=True)):
        hdf5(tmp_path / f"{number}.h5", {"u": run}, {"/": {"nu": nu, "k": number * 7 % 10 + 0.5}})
    files = sorted(tmp_path.iterdir())
    import_dataset(files[:6], tmp_path / "out", **BARE, ood="nu>0.5", split="train=0.5,id=0.5")
    if is_released:
        as_released(tmp_path / "out")
    for some in (files[:7], files):
        import_dataset(some, tmp_path / "out", **BARE, append=True)
    assert [one.params["nu"] for one in open_dataset(tmp_path / "out", "ood")] == [0.8, 0.9, 0.6, 0.8, 2.0]
    assert (
        list(frames_by_split(tmp_path / "out")) == ["train", "id", "ood"] and len(open_dataset(tmp_path / "out")) == 10
    )


def change_one_value(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 8 * 4 + 8192)
        file.write(np.float32(7).tobytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("is_released", [False, True])
def test_a_launch_notices_one_changed_value_and_not_a_move(tmp_path, is_released):
    def download(files):
        return Download(DownloadSettings("f", options=BARE), str(files), tmp_path / "out")

    save_runs(tmp_path / "elsewhere", noise(4, 40, 2048))
    (tmp_path / "files").mkdir()
    (tmp_path / "files/linked").symlink_to(tmp_path / "elsewhere")
    list(download(tmp_path / "files").run())
    if is_released:
        as_released(tmp_path / "out")
    moved = (tmp_path / "files").rename(tmp_path / "moved")
    os.utime(moved / "linked/run_1.npy", (1, 1))
    assert download(moved).is_complete()
    more = npy(moved / "run_9.npy", noise(40, 2048))
    with pytest.raises(OpmixError, match="what the files hold has changed"):
        download(moved).is_complete()
    more.unlink()
    change_one_value(moved / "linked/run_1.npy")
    with pytest.raises(OpmixError, match="what the files hold has changed"):
        download(moved).is_complete()
    assert download("").is_complete()


def test_a_file_that_changes_during_an_import_is_never_stored_half_and_half(tmp_path):
    path = npy(tmp_path / "a.npy", noise(4, 40, 2048))
    request = ImportRequest.of([path], tmp_path / "out", {"axes": "sample,time,x"})
    work = Import(request).run()
    list(itertools.islice(work, 2))
    change_one_value(path)
    with pytest.raises(OpmixError, match="has changed while"):
        list(work)
    import_files(request)
    assert_array_equal([one.fields[:, 0] for one in open_dataset(tmp_path / "out")], np.load(path))


def test_a_dataset_that_lies_among_its_own_files_is_not_read_as_one_of_them(tmp_path):
    runs = np.random.default_rng(0).standard_normal((6, 5, 16)).astype(np.float32)
    options = {"axes": "time,x", "join": "samples", "split": "train=1"}
    for count, more in ((3, {}), (3, {}), (6, {"append": True})):
        for number in range(count):
            np.save(tmp_path / f"run_{number}.npy", runs[number])
        import_dataset(tmp_path, tmp_path / "data", **options, **more)
    assert np.array_equal([one.fields[:, 0] for one in open_dataset(tmp_path / "data")], runs)

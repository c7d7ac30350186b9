"""An import puts no frame in two splits, loses none, and leaves alone those that are rightly equal."""

import shutil

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

from data_tools.importers.from_python import import_dataset
from opmix import OpmixError, open_dataset
from tests.support.importing import hdf5, noise, npy, stacked
from tests.support.splits import BARE, as_set, frames_by_split, import_runs, lengths, save_runs


def timed(values, start=0):
    coordinates = {"time": (start + np.arange(len(values))) * 0.05, "x": np.arange(values.shape[1]) / 8}
    return xarray.Dataset({"u": (("time", "x"), values)}, coordinates)


@pytest.mark.parametrize("seed", range(12))
def test_random_overlapping_pieces_are_never_in_two_splits_and_none_is_lost(tmp_path, seed):
    random = np.random.default_rng(seed)
    runs = random.standard_normal((random.integers(1, 7), 40, 8))
    if seed % 2:  # some runs branch off another
        runs[1:3, :15] = runs[0, :15]
    offered = set()
    before = {}
    for turn in range(4):
        pieces = []
        for _ in range(random.integers(1, 9)):
            start = random.integers(34)
            piece = runs[random.integers(len(runs)), start : start + random.integers(6, 25)]
            pieces.append(piece.astype(random.choice(["f4", "f8"])))
        folder = save_runs(tmp_path / str(random.integers(2)), pieces, first=10 * turn)
        offered |= as_set(*pieces)
        options = {"append": True} if turn else BARE | {"given_frames": 2}
        try:
            import_dataset(folder, tmp_path / "out", **options)
        except OpmixError as error:
            assert "none of their frames is new" in str(error)
        found = frames_by_split(tmp_path / "out")
        assert all(frames <= found[split] for split, frames in before.items())
        before = found
        owners = {frame: split for split, frames in found.items() for frame in frames}
        assert owners.keys() <= offered
        rows = [[frame.tobytes() for frame in run] for run in runs.astype(np.float32)]
        triples = [triple for row in rows for triple in zip(row, row[1:], row[2:], strict=False)]
        gaps = {b for a, b, c in triples if a in owners and c in owners and owners[a] != owners[c]}
        assert offered - owners.keys() <= gaps
        steps = {pair for a, b, c in triples for pair in ((a, b), (b, c))}
        for one in open_dataset(tmp_path / "out"):
            assert {(a.tobytes(), b.tobytes()) for a, b in zip(one.fields, one.fields[1:], strict=False)} <= steps
            assert_allclose(np.diff(one.times), 1)


def test_copies_and_links_of_any_name_and_precision_are_left_out(tmp_path):
    runs = np.random.default_rng(0).standard_normal((10, 6, 8))
    runs[:, :, 0] = 0
    folder = save_runs(tmp_path / "runs", runs)
    save_runs(folder / "backup", np.where(runs == 0, -0.0, runs)[::-1].astype(">f4"))
    save_runs(folder / "half", runs[:2].astype(np.float32).astype(np.float16))
    (folder / "latest.npy").symlink_to("run_0.npy")
    (folder / "again").symlink_to(".")
    (folder / "run_77.npy").hardlink_to(folder / "run_1.npy")
    shutil.copy(folder / "run_2.npy", folder / "run_2 (copy).npy")
    notes = import_dataset([folder, folder / "run_3.npy"], tmp_path / "out", **BARE)
    assert lengths(tmp_path / "out") == {"train": [6] * 8, "val": [6], "id": [6]}
    assert set().union(*frames_by_split(tmp_path / "out").values()) == as_set(*np.where(runs == 0, -0.0, runs))
    assert "15 trajectories only repeat" in " ".join(notes)


@pytest.mark.parametrize("stride", [1, 7, 19])
@pytest.mark.parametrize("space", [(), (8,), (3, 300)], ids=str)
def test_shuffled_windows_become_their_run(tmp_path, stride, space):
    stride = stride if space else min(stride, 16)  # one number proves nothing
    run = noise(20 + 5 * stride, *space)
    windows = np.stack([run[start * stride :][:20] for start in (3, 0, 5, 1, 4, 2)])
    axes = ",".join(["sample", "time", *"xy"[: len(space)]])
    import_dataset(hdf5(tmp_path / "a.h5", {"u": windows}), tmp_path / "out", axes=axes)
    assert list(frames_by_split(tmp_path / "out")) == ["train", "val", "id"]
    for one in open_dataset(tmp_path / "out"):
        assert_array_equal(one.fields[:, 0], run[one.times.astype(int)])
    assert sum(map(sum, lengths(tmp_path / "out").values())) == len(run) - 2


@pytest.mark.parametrize("overlap", [1, 4])
@pytest.mark.parametrize("join", [None, "time"])
@pytest.mark.parametrize("clock", ["goes on", "from zero", "none"])
def test_restarts_that_overlap_are_one_run(tmp_path, overlap, join, clock):
    run = noise(30, 8)
    run[12:16] = run[12]
    for start in (0, 10, 20):
        part = timed(run[start : start + 10 + overlap], start * (clock == "goes on"))
        (part.drop_vars("time") if clock == "none" else part).to_netcdf(tmp_path / f"part_{start}.nc")
    import_dataset(sorted(tmp_path.iterdir()), tmp_path / "out", join=join, split="train=1")
    (whole,) = open_dataset(tmp_path / "out")
    assert_array_equal(whole.fields[:, 0], run)
    assert_allclose(whole.times, np.arange(30) * (1 if clock == "none" else 0.05))


def test_a_run_that_starts_when_another_ends_is_not_its_restart(tmp_path):
    runs = noise(2, 11, 8)
    for start, run in zip((0, 10), runs, strict=True):
        timed(run, start).to_netcdf(tmp_path / f"run_{start}.nc")
    import_dataset(sorted(tmp_path.iterdir()), tmp_path / "out", split="train=1")
    assert_array_equal(stacked(open_dataset(tmp_path / "out"))[:, :, 0], runs)


def test_a_link_among_the_parts_of_a_run_does_not_part_them(tmp_path):
    run = noise(30, 8)
    for start in (0, 10, 20):
        timed(run[start : start + 10], start).to_netcdf(tmp_path / f"part_{start}.nc")
    (tmp_path / "latest.nc").symlink_to("part_20.nc")
    import_dataset(sorted(tmp_path.iterdir()), tmp_path / "out", split="train=1")
    assert_array_equal(stacked(open_dataset(tmp_path / "out"))[:, :, 0], [run])


def test_branches_stay_together_if_there_are_other_runs_and_are_cut_if_not(tmp_path):
    runs = noise(10, 12, 8)
    runs[9, :4] = runs[0, :4]
    out, notes = import_runs(tmp_path / "few", runs)
    assert as_set(runs[0], runs[9]) <= frames_by_split(out)["train"] and "stay together" in notes
    runs[:, :4] = runs[0, :4]
    out, notes = import_runs(tmp_path / "all", runs)
    assert lengths(out) == {"train": [12] * 8, "val": [8], "id": [8]} and "are cut" in notes
    assert set().union(*frames_by_split(out).values()) == as_set(*runs)


def test_a_copy_with_other_parameters_or_a_longer_step_is_kept_beside_its_run(tmp_path):
    runs = list(noise(8, 12, 8))
    out, _ = import_runs(tmp_path, [*runs, runs[0][::2], runs[1]], param="nu=" + "1," * 9 + "2")
    assert sum(map(len, lengths(out).values())) == 10 and len(frames_by_split(out)) == 3


def rightly_equal(kind):
    runs = noise(10, 60, 8)
    state = noise(8)
    if kind == "first frame":
        runs[:, 0] = state
    elif kind == "rest at both ends":
        runs[:, :3] = runs[:, -3:] = state
    elif kind == "decay":
        runs = state + 5 + noise(10, 1, 1) * 0.7 ** np.arange(60)[:, None] * noise(1, 8)
    elif kind == "constant":
        runs[:, [0, 20, 21, -1]] = np.array([0, 1, 2, 0])[:, None]
        runs[[0, 1, 9]] = 3
    elif kind == "missing":
        runs[:, [0, 7, 8, -1]] = np.nan
    elif kind == "switch":
        runs = (noise(10, 200) > 1).astype(np.float32)
    return runs.astype(np.float32)


@pytest.mark.parametrize("kind", ["first frame", "rest at both ends", "decay", "constant", "missing", "switch"])
def test_frames_that_are_rightly_equal_change_nothing(tmp_path, kind):
    runs = rightly_equal(kind)
    axes = "sample,time,x" if runs.ndim == 3 else "sample,time"
    import_dataset(npy(tmp_path / "a.npy", runs[:9]), tmp_path / "nine", axes=axes, allow_missing=True)
    import_dataset(npy(tmp_path / "a.npy", runs), tmp_path / "out", axes=axes, allow_missing=True)
    assert_array_equal(stacked(open_dataset(tmp_path / "out"))[:, :, 0], runs)
    assert [len(some) for some in lengths(tmp_path / "out").values()] == [8, 1, 1]
    import_dataset(tmp_path / "a.npy", tmp_path / "nine", append=True)
    assert_array_equal(stacked(open_dataset(tmp_path / "nine", "train"))[:, :, 0], runs[[*range(7), 9]])


def test_steady_samples_count_once_unless_their_inputs_differ(tmp_path):
    solutions, inputs = noise(2, 12, 8)
    solutions[10:], inputs[10] = solutions[:2], inputs[0]
    path = hdf5(tmp_path / "a.h5", {"u": solutions, "a": inputs})
    import_dataset(path, tmp_path / "out", axes="sample,x", inputs="a")
    assert_array_equal(stacked(open_dataset(tmp_path / "out"), "static")[:, 0], np.delete(inputs, 10, 0))


def test_folders_at_any_depth_name_the_splits_and_must_not_share_frames(tmp_path):
    runs = noise(6, 8, 8)
    root = tmp_path / "test" / "water"
    for run, split in enumerate(["train"] * 3 + ["valid", "test", "test"]):
        save_runs(root / split / "seed=1" / f"run{run}", runs[run, None])
    expected = {"train": as_set(*runs[:3]), "val": as_set(runs[3]), "id": as_set(*runs[4:])}
    for out, source in (("a", root), ("b", sorted(root.rglob("*.npy")))):
        import_dataset(source, tmp_path / out, **BARE)
        assert frames_by_split(tmp_path / out) == expected
    import_dataset(save_runs(root / "test/seed=2/run0", -runs[:1]), tmp_path / "a", append=True)
    assert as_set(-runs[0]) < frames_by_split(tmp_path / "a")["id"]
    save_runs(root / "train/seed=2", [runs[4, 3:]])
    with pytest.raises(OpmixError, match=r"seed=2/run_0.npy \(train\) and .*run4/run_0.npy \(id\)") as refusal:
        import_dataset(root, tmp_path / "c", **BARE)
    with pytest.raises(OpmixError, match=r"is named for train, but .* in the id split"):
        import_dataset(root / "train", tmp_path / "a", append=True)
    import_dataset(root, tmp_path / "c", **BARE, split=str(refusal.value).partition("--split ")[2].split()[0])
    assert len(frames_by_split(tmp_path / "c")) == 3


@pytest.mark.parametrize("split", [None, "train=0.8,val=0.1,id=0.1"])
def test_pdebench_is_tested_on_the_tenth_that_its_own_code_takes(tmp_path, split):
    runs = noise(20, 4, 8)
    x, t = np.arange(8) / 8, np.arange(4) / 4
    groups = {
        f"{n:04}/{k}": v
        for n, run in enumerate(runs)
        for k, v in (("data", run[..., None]), ("grid/x", x), ("grid/t", t))
    }
    files = {"stacked": {"tensor": runs, "x-coordinate": x, "t-coordinate": t}, "grouped": groups}
    for (name, arrays), tested in zip(files.items(), (runs[:2], runs[18:]), strict=True):
        import_dataset(hdf5(tmp_path / f"{name}.h5", arrays), tmp_path / name, split=split)
        assert frames_by_split(tmp_path / name)["id"] == as_set(*tested)
        assert [len(some) for some in lengths(tmp_path / name).values()] == [16, 2, 2]

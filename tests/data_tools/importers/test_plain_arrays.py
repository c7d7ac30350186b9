"""Arrays with no known layout, the options, and files that are wrong."""

import itertools
import json
import re
import subprocess
import sys

import h5py
import netCDF4
import numpy as np
import pytest
import torch
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from data_tools.format import samples
from data_tools.importers import labelled
from data_tools.importers.containers import archive, saved_arrays
from launchers.cli import main
from opmix import open_dataset
from tests.support.data import ROOT
from tests.support.importing import WHOLE, boundaries, hdf5, matlab_73, noise, npy, npz, stacked

AXES = ("sample", "time", "field", "x", "y")
VALUES = noise(3, 5, 2, 6, 7)
SERIES = ("--axes", "sample,time,x")


def saved(path, values):
    torch.save({"u": torch.from_numpy(values)}, path)
    return path


WRITERS = {
    "npy": npy,
    "npy in Fortran order": lambda path, values: npy(path, np.asfortranarray(values)),
    "npz": lambda path, values: npz(path, u=values),
    "compressed npz": lambda path, values: npz(path, True, u=values),
    "hdf5": lambda path, values: hdf5(path, {"some/where": values.astype(">f8")}),
    "matlab 5": lambda path, values: savemat(path, {"result": {"u": values}}, appendmat=False) or path,
    "matlab 7.3": lambda path, values: matlab_73(path, u=values),
    "pt": saved,
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("is_large", [False, True])
def test_any_order_of_axes_in_any_container(tmp_path, imported, monkeypatch, kind, is_large):
    if is_large:  # every path that a file larger than the memory takes
        for module, name in ((archive, "BLOCK_BYTES"), (saved_arrays, "BLOCK_BYTES"), (labelled, "_SAMPLES_AT_ONCE")):
            monkeypatch.setattr(module, name, 700)
        monkeypatch.setattr(samples, "CHUNK_BYTES", 1100)
    orders = [order for order in itertools.permutations(range(5)) if order.index(3) < order.index(4)]
    for number, order in enumerate([*orders[::19], (1, 3, 4, 2, 0)]):
        path = WRITERS[kind](tmp_path / f"file {number}", np.ascontiguousarray(VALUES.transpose(order)))
        assert_array_equal(stacked(imported(path, "--axes", ",".join(AXES[axis] for axis in order))), VALUES)


@pytest.mark.parametrize(
    ("arrays", "guess"),
    [
        ({"u": noise(9, 8)}, "time,x"),
        ({"u": VALUES}, "sample,time,field,x,y"),
        ({"u": noise(8, 8), "t": np.arange(8), "x": np.arange(8)}, "time,x"),
        ({"u": noise(2, 9, 8), "t": np.arange(9), "x": np.arange(8)}, "sample,time,x"),
        ({"u": noise(9, 8, 8), "t": np.arange(9), "x": np.arange(8), "y": 2 * np.arange(8)}, "time,x,y"),
    ],
)
def test_an_ambiguous_order_stops_and_shows_an_option_that_works(tmp_path, imported, arrays, guess):
    path = npz(tmp_path / "a.npz", **arrays)
    assert f"is ambiguous. Name them, as in --axes {guess}," in imported.refusal(path)
    assert stacked(imported(path, "--axes", guess, *WHOLE)).size == arrays["u"].size


def test_coordinates_tell_the_axes_and_scalars_are_parameters(tmp_path, imported):
    u = noise(6, 7, 8, 5)
    v = noise(1, 6, 7, 8, 5)[0]
    bed = noise(6, 7, 8)
    x, y = np.meshgrid(np.arange(8) / 4, np.arange(7)[::-1])
    arrays = {"u": u, "v": v, "bed": bed, "X": x, "Y": y, "t": np.arange(5) / 2, "nu": np.arange(6) // 2, "g": 9.8}
    dataset = imported(npz(tmp_path / "a.npz", **arrays), "--inputs", "bed", "--param", "gravity=g", *WHOLE)
    assert_array_equal(stacked(dataset), np.stack([u, v]).transpose(1, 4, 0, 2, 3)[:, :, :, ::-1])
    assert_array_equal(stacked(dataset, "static")[:, 0], bed[:, ::-1])
    assert (dataset.description.domain.axis_names, dataset.description.dt) == (("y", "x"), 0.5)
    assert (dataset[5].params, dataset[5].environment) == ({"nu": 2, "gravity": 9.8}, 2)
    assert "taken to count trajectories (--axes)" in imported.notes


def test_the_command_prints_what_it_understood_and_draws_it(tmp_path, capsys):
    path = npy(tmp_path / "a.npy", np.moveaxis(VALUES, 2, -1))
    options = ["--axes", "NTXYC", "--fields", "p,q", "--dt", "0.2", "--periodic", "x", "--boundary", "zero_flux"]
    assert (
        main(["import", str(path), "--out", str(tmp_path / "d"), *options, "--length", "3,7", "--family", "mine"]) == 0
    )
    printed = capsys.readouterr().out
    for part in ("mine", "sample 3, time 5, x 6, y 7, field 2", "field q", "time step: 0.2", "split id: 1 × 5"):
        assert part in printed
    assert "6×7 grid (x from 0 to 2.5, periodic; y from 0.5 to 6.5, zero_flux)" in printed
    assert (tmp_path / "d" / "preview.png").read_bytes().startswith(b"\x89PNG")


def waves(x):
    phases = np.random.default_rng(0).uniform(0, 6, (6, 4, 1))
    return np.sin(2 * np.pi * x + phases)


@pytest.mark.parametrize(
    ("values", "boundary", "size"),
    [
        (waves(np.arange(20) / 20), "periodic", 20),
        (waves(np.linspace(0, 1, 21)), "periodic", 20),
        (waves(np.arange(20) / 33), "open", 20),
        (waves(np.zeros(1)) * np.sin(np.pi * np.linspace(0, 1, 20)), "zero_value", 20),
        (waves(np.zeros(1)) * np.sin(np.pi * np.arange(20) / 20), "zero_value", 20),
        (1 + waves(np.zeros(1)) * (np.abs(np.arange(20) - 10) < 4), "open", 20),
    ],
)
def test_boundaries_and_a_repeated_end_point_are_judged_from_the_values(tmp_path, imported, values, boundary, size):
    dataset = imported(npy(tmp_path / "a.npy", values), *SERIES, *WHOLE)
    assert boundaries(dataset) == [boundary] and f"x {boundary} (--periodic" in imported.notes
    assert_array_equal(stacked(dataset)[:, :, 0], values[..., :size].astype(np.float32))
    assert imported(tmp_path / "a.npy", *SERIES, "--periodic", "none").description.domain.shape == values.shape[2:]


def test_bare_files_are_joined_as_told(tmp_path, imported):
    u, v = noise(2, 3, 5, 6)
    files = npy(tmp_path / "u.npy", u), npy(tmp_path / "v.npy", v)
    assert "Give --join fields, --join samples or --join time" in imported.refusal(*files, *SERIES)
    for join, axis in (("samples", 0), ("time", 1), ("fields", 2)):
        expected = np.concatenate([u[:, :, None], v[:, :, None]], axis)
        assert_array_equal(stacked(imported(*files, *SERIES, "--join", join, *WHOLE)), expected)
    forced = imported(*files, *SERIES, "--fields", "u", "--inputs", "v")
    assert_array_equal(stacked(forced, "forcing")[:, :, 0], v)
    pairs = imported(
        npy(tmp_path / "a.npy", v[:, 0]), npy(tmp_path / "b.npy", u[:, 0]), "--axes", "n,x", "--inputs", "a"
    )
    assert pairs.description.steady
    assert_array_equal(
        np.concatenate([stacked(pairs, "static"), stacked(pairs)[:, 0]], 1), np.stack([v[:, 0], u[:, 0]], 1)
    )


def test_a_folder_of_runs_with_a_parameter_for_each(tmp_path, imported):
    runs = noise(12, 5, 6)
    for number, run in enumerate(runs):
        npy(tmp_path / f"run_{number}.npy", run)
    nu = ",".join(map(str, range(12)))
    dataset = imported(tmp_path, "--axes", "t,x", "--param", f"nu={nu},g=1", "--ood", "nu=10:", "--frames", "::2")
    assert_array_equal(stacked(dataset)[:, :, 0], runs[:, ::2])
    assert [t.params["nu"] for t in dataset] == list(range(12)) and dataset.description.dt == 2
    assert imported.sizes() == {"train": 8, "val": 1, "id": 1, "ood": 2}


def test_groups_that_are_alike_are_trajectories(tmp_path, imported):
    runs = noise(11, 5, 6)
    arrays = {f"sim{n}/u": run for n, run in enumerate(runs)} | {"t": np.arange(5), "grid/x": np.arange(6)}
    dataset = imported(hdf5(tmp_path / "a.h5", arrays, {f"sim{n}": {"Re": n} for n in range(11)}), *WHOLE)
    assert_array_equal(stacked(dataset)[:, :, 0], runs)
    assert dataset[10].params == {"Re": 10}


def test_packed_integers_and_both_kinds_of_fill_value_in_hdf5(tmp_path, imported):
    stored = np.arange(90, dtype=np.int16).reshape(3, 5, 6)
    attrs = {"u": {"scale_factor": -0.5, "add_offset": 3.0, "_FillValue": np.nan, "missing_value": np.int16(7)}}
    dataset = imported(hdf5(tmp_path / "a.h5", {"u": stored}, attrs), *SERIES)
    assert_array_equal(stacked(dataset)[:, :, 0], np.where(stored == 7, np.nan, 3 - stored / 2))


def test_nan_is_a_mask_only_if_it_stays_in_place(tmp_path, imported):
    values = noise(3, 5, 6)
    values[:, :, 2] = np.nan
    assert_array_equal(stacked(imported(npy(tmp_path / "a.npy", values), *SERIES))[:, :, 0], values)
    assert "16.7% of a.npy, trajectory 0, frame 0, at [2]" in imported.notes
    values[1, 3:, 4] = np.nan
    assert "b.npy, trajectory 1, frame 3: u is NaN, at [4]" in imported.refusal(
        npy(tmp_path / "b.npy", values), *SERIES
    )
    assert_array_equal(stacked(imported(tmp_path / "b.npy", *SERIES, "--allow-missing"))[:, :, 0], values)
    values[0, 1, 5] = np.inf
    message = imported.refusal(npy(tmp_path / "c.npy", values), *SERIES, "--allow-missing")
    assert "c.npy, trajectory 0, frame 1: u is infinite in float32, at [5]" in message


def test_repeated_frames_and_likely_fill_values_are_reported_once(tmp_path, imported):
    values = noise(200, 600)
    values[[48, 64, 150]] = values[[47, 63, 149]]
    values[:, 1] = -9999
    path = npy(tmp_path / "a.npy", values)
    imported(path, "--axes", "time,x", *WHOLE)
    assert "repeat the one before, and are kept: a.npy, frame 48; a.npy, frame 64; a.npy, frame 150." in imported.notes
    assert imported.notes.count("--fill-value=-9999") == 1
    assert np.isnan(imported(path, "--axes", "time,x", "--fill-value=-9999")[0].fields[:, 0, 1]).all()


def test_a_short_series_gets_the_splits_that_it_has_room_for(tmp_path, imported):
    path = npy(tmp_path / "a.npy", noise(5, 6))
    assert [len(t.fields) for t in imported(path, "--axes", "time,x")] == [2, 2]
    assert "too little for the val split" in imported.notes
    assert "too few to split" in imported.refusal(path, "--axes", "time,x", "--split", "train=.6,val=.2,id=.2")


def netcdf(kind):
    def write(path, values):
        with netCDF4.Dataset(path, "w", format=kind) as file:
            for name, size in zip(AXES, values.shape, strict=True):
                file.createDimension(name, size)
            file.createVariable("u", "f4", AXES)[:] = values
        return path

    return write


@pytest.mark.parametrize("kind", [*WRITERS, "NETCDF3_CLASSIC", "NETCDF4"])
def test_a_file_cut_short_anywhere_gets_one_message(tmp_path, imported, kind):
    content = WRITERS.get(kind, netcdf(kind))(tmp_path / "whole", VALUES).read_bytes()
    for number, size in enumerate((20, 140, len(content) // 2, len(content) - 8)):
        (path := tmp_path / f"cut {number}").write_bytes(content[:size])
        assert re.search(
            rf"cut {number}.*(cut short|none of the formats)", imported.refusal(path, "--axes", ",".join(AXES))
        )


def test_no_file_can_run_code(tmp_path, imported):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save({"x": Touch()}, tmp_path / "a.pt")
    objects = np.array([Touch()], object)
    zarr.create_array(tmp_path / "a.zarr", data=noise(4, 5), zarr_format=2)
    layout = tmp_path / "a.zarr" / ".zarray"
    layout.write_text(json.dumps(json.loads(layout.read_text()) | {"compressor": {"id": "pickle"}}))
    for path in (tmp_path / "a.pt", npy(tmp_path / "a.npy", objects), tmp_path / "a.zarr"):
        assert "could run code" in imported.refusal(path)
    assert len(imported(npz(tmp_path / "a.npz", u=noise(3, 5, 6), notes=objects), *SERIES)) == 3
    assert not (tmp_path / "touched").exists()


def test_hdf5_that_takes_its_bytes_from_another_file_is_refused(tmp_path, imported):
    (tmp_path / "private").write_bytes(bytes(80))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", (4, 5), "f4", external=[(tmp_path / "private", 0, 80)])
    assert "from another file" in imported.refusal(tmp_path / "a.h5", "--axes", "time,x")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--axes time,x", "names 2 axes"),
        ("--axes time,x,x", "names x twice"),
        ("--split train=0.5", "sum to 1"),
        ("--split trian=1", "Did you mean train?"),
        ("--dt 0", "must be positive"),
        ("--fields uu,v", "Did you mean u?"),
        ("--periodic q", "Choose from: x"),
        ("--param nu=1,2", "has 2 values"),
        ("--param nu", "not of the form NAME=VALUE"),
        ("--ood nu>1", "nu is not a parameter"),
        ("--param nu=1 --ood nu>1", "holds for no trajectory"),
        ("--frames 7:", "leaves 0 of the 5 frames"),
        ("--stride 4 --periodic x", "does not divide"),
        ("--geometry equiangular", "needs latitude and longitude"),
        ("--given-frames 5", "none is left to predict"),
    ],
)
def test_a_bad_option_is_explained(tmp_path, imported, options, message):
    assert message in imported.refusal(npz(tmp_path / "a.npz", u=noise(3, 5, 6)), *SERIES, *options.split())


def test_other_files_are_refused_and_a_dataset_is_never_damaged(tmp_path, imported, capsys):
    good = npy(tmp_path / "good.npy", noise(3, 5, 6))
    for content, message in (
        (b"hello", "none of the formats"),
        (b"", "is empty"),
        (bytes(range(256)), "none of the formats"),
    ):
        (tmp_path / "file").write_bytes(content)
        assert message in imported.refusal(tmp_path / "file")
    assert "no file" in imported.refusal(tmp_path / "absent.pt")
    assert "named twice" in imported.refusal(good, good)
    before = stacked(imported(good, *SERIES))
    assert main(["import", str(npy(tmp_path / "b.npy", noise(4, 5, 6))), *SERIES, "--out", str(imported.out)]) == 1
    assert "not empty" in capsys.readouterr().err
    assert_array_equal(stacked(open_dataset(imported.out)), before)


@pytest.mark.slow
@pytest.mark.parametrize("axes", ["sample,time,x,y", "time,y,x,sample"])
def test_memory_does_not_grow_with_the_file(tmp_path, axes):
    sizes = {"sample": 160, "time": 50, "x": 250, "y": 256}  # 2 GB
    values = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, tuple(sizes[a] for a in axes.split(",")))
    for index, part in enumerate(values):
        part[:] = np.arange(part.size, dtype=np.float32).reshape(part.shape) + index
    program = "from launchers.cli import main; assert not main(); print(open('/proc/self/status').read())"
    command = [sys.executable, "-c", program, "import", tmp_path / "a.npy", "--axes", axes, "--out", tmp_path / "d"]
    assert int(re.search(r"VmHWM:\s*(\d+)", subprocess.check_output(command, cwd=ROOT, text=True))[1]) < 1.5e6
    assert_allclose(open_dataset(tmp_path / "d")[-1].fields[:, 0], values[-1] if axes[0] == "s" else values[..., -1])

"""An import gives the same bytes however its work is divided or interrupted, and a dataset can be added to."""

import itertools
import os
import signal
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from data_tools.format import samples, shards
from data_tools.importers.from_python import import_dataset
from data_tools.importers.importing import Import, ImportRequest, import_files
from launchers.cli import main
from opmix import OpmixError, open_dataset
from tests.support.importing import hdf5, noise, stacked
from tests.support.launching import OPMIX, finish, start, wait_for

OPTIONS = {"axes": "sample,time,x,y", "allow_missing": True}
SMALL_SHARDS = "from data_tools.format import samples, shards; shards.SHARD_BYTES = samples.CHUNK_BYTES = 300_000; "


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 300_000)
    monkeypatch.setattr(samples, "CHUNK_BYTES", 300_000)


@pytest.fixture
def files(tmp_path):
    """Each trajectory spans three shards, and some have faults at the seams."""
    (tmp_path / "files").mkdir()
    for number in range(3):
        values = noise(2, 40, 64, 64) + number
        values[0, 18] = values[0, 17]
        values[1, 20:, 3, 3] = np.nan
        values[1, 30:] *= 1e9 if number == 1 else 1
        hdf5(tmp_path / f"files/{number}.h5", {"u": values}, {"/": {"nu": 0.1 * number + 0.05}})
    return tmp_path / "files"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "preview.png"}


def test_workers_and_tasks_in_any_order_write_the_same_bytes(files, tmp_path, monkeypatch):
    requests = {
        name: ImportRequest.of([files], tmp_path / name, OPTIONS) for name in ("one", "three", "tasks", "large")
    }
    import_files(requests["one"])
    import_files(requests["three"], workers=3)
    for task in (2, 0, 3, 1):
        assert not (tmp_path / "tasks").exists()
        list(Import(requests["tasks"]).run("cpu", task, 4))
    assert len(contents(tmp_path / "one")) > 10
    assert contents(tmp_path / "one") == contents(tmp_path / "three") == contents(tmp_path / "tasks")
    monkeypatch.setattr(shards, "SHARD_BYTES", 2**30)
    import_files(requests["large"])
    notes = [open_dataset(tmp_path / name).manifest.source["notes"] for name in ("one", "large")]
    assert notes[0] == notes[1] and all(word in " ".join(notes[0]) for word in ("repeat", "blows up", "missing values"))
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(["files", *requests])


@pytest.mark.slow
def test_a_killed_import_keeps_its_shards_and_ends_with_the_same_checksums(files, tmp_path):
    out, work = tmp_path / "out", tmp_path / ".out.importing"
    slowly = (
        "import time; write = shards._write_sample; shards._write_sample = lambda *a: time.sleep(0.2) or write(*a); "
    )
    command = ["import", str(files), "--axes", OPTIONS["axes"], "--allow-missing", "--workers", "2", "--out"]
    process = start([sys.executable, "-c", SMALL_SHARDS + slowly + OPMIX[-1], *command, out], tmp_path)
    wait_for(lambda: len(list(work.glob(".progress/*.json"))) >= 4)
    process.kill()
    finish(process, -signal.SIGKILL)
    done = {path.stem: (work / path.stem).stat().st_ino for path in work.glob(".progress/*.json")}
    assert not out.exists() and [main([*command, str(path)]) for path in (out, tmp_path / "unbroken")] == [0, 0]
    assert contents(out) == contents(tmp_path / "unbroken") and not work.exists()
    assert len(done) < len(contents(out)) - 1 and all((out / name).stat().st_ino == done[name] for name in done)


@pytest.mark.parametrize("change", ["options", "file"])
def test_shards_of_other_options_or_an_edited_file_are_not_kept(files, tmp_path, change):
    list(itertools.islice(Import(ImportRequest.of([files], tmp_path / "out", OPTIONS)).run(), 9))
    options = OPTIONS | ({"frames": "5:12"} if change == "options" else {})
    if change == "file":
        with (files / "0.h5").open("r+b") as file:
            file.seek(30_000)
            file.write(bytes(4))
        os.utime(files / "0.h5", (1, 1))
    for name in ("out", "fresh"):
        import_files(ImportRequest.of([files], tmp_path / name, options))
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


def test_files_are_added_once_and_join_the_environments_of_their_parameters(files, tmp_path):
    out = tmp_path / "out"
    options = OPTIONS | {"split": "train=1"}
    import_dataset([files / "0.h5", files / "1.h5"], out, **options, compress=True)
    more = hdf5(tmp_path / "more.h5", {"u": noise(1, 40, 64, 64)}, {"/": {"nu": 0.05}})
    for path in (files / "2.h5", more):
        import_dataset(path, out, **OPTIONS, append=True)
    import_dataset(files, tmp_path / "whole", **options)
    dataset = open_dataset(out, "train")
    assert_array_equal(stacked(dataset)[:6], stacked(open_dataset(tmp_path / "whole")))
    assert [entry.environment for entry in dataset.entries] == [0, 0, 1, 1, 2, 2, 0]
    assert dataset[5].params == {"nu": 0.25} and dataset.manifest.statistics["parameters"].count == (7,)
    before = contents(out)
    with pytest.raises(OpmixError, match="holds these files already"):
        import_dataset(more, out, **OPTIONS, append=True)
    with pytest.raises(OpmixError, match=r"cannot be added.*domain: 64×64"):
        import_dataset(hdf5(more, {"u": noise(1, 40, 8, 8)}, {"/": {"nu": 1.5}}), out, **OPTIONS, append=True)
    assert contents(out) == before


def test_a_launch_imports_as_a_stage(files, tmp_path):
    launch = [*OPMIX, "launch", "recipe=import", "cluster=local", f"files={files}/*.h5", "dataset=out"]
    launch += ["+data.download.options={axes:'sample,time,x,y',allow_missing:true}", "cluster.cpus_per_rank=1"]
    assert "generate: 2 task(s)" in finish(start(launch, tmp_path, env={"OMP_NUM_THREADS": "2"}))
    import_dataset(sorted(files.iterdir()), tmp_path / "direct", **OPTIONS)
    assert_array_equal(stacked(open_dataset(tmp_path / "out")), stacked(open_dataset(tmp_path / "direct")))
    assert "holds these files already" in finish(start(launch, tmp_path))

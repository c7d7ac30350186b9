"""Files that are damaged, too new, too large or hostile end in one message, and are left as they were."""

import io
import json
import re
import shutil
import socket
import tarfile
import zlib

import h5py
import numpy as np
import pytest
import yaml

import opmix
from framework.saving.run_folder import RunFolder
from launchers.cli import main
from launchers.job.journal import Journal
from opmix import OpmixError, open_dataset
from tests.support.data import write_toy
from tests.support.launching import BRIEF_SCORING, MAIN_JOB, finish, refusal, start

HUGE_HEADER = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6, 10**3)}


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def refused(capsys, *arguments):
    assert main(list(map(str, arguments))) == 1
    error = capsys.readouterr().err
    assert len(error.splitlines()) == 1, error
    return error


@pytest.fixture
def dataset(toys, tmp_path):
    return shutil.copytree(toys / "torus", tmp_path / "torus")


@pytest.fixture
def model(toys, tmp_path):
    return shutil.copytree(toys / "pretrained", tmp_path / "model")


def job(dataset, run, *more):
    data = ["data.only=[]", f"data.extra=['{dataset}']", *BRIEF_SCORING]
    return ["size=smoke", "cluster=local", *data, "train.steps=4", "train.checkpoint_every=2", f"run_dir={run}", *more]


@pytest.fixture(scope="module")
def finished(toys, tmp_path_factory):
    run = tmp_path_factory.mktemp("finished")
    finish(start([*MAIN_JOB, *job(toys / "torus", run)], run))
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.parametrize("damage", ["missing", "truncated", "altered"])
def test_a_damaged_shard_is_named_by_every_reader(dataset, toys, tmp_path, damage, capsys):
    shard = dataset / "train-00000.tar"
    stored = shard.read_bytes()
    shard.unlink()
    if damage != "missing":
        shard.write_bytes(stored[:-9000] if damage == "truncated" else stored.replace(b"@", b"A"))
    with pytest.raises(OpmixError, match=re.escape(str(shard))):
        list(open_dataset(dataset))
    assert str(shard) in refused(capsys, "inspect", dataset)
    assert str(shard) in refused(
        capsys, "predict", toys / "pretrained", dataset, "--steps=1", "--out", tmp_path / "x.h5"
    )
    assert str(shard) in refusal(start([*MAIN_JOB, *job(dataset, tmp_path / "run")], tmp_path))


def replace_first_array(dataset, stored):
    """As its maker could, with a checksum that fits."""
    path = dataset / "train-00000.tar"
    with tarfile.open(path) as tar:
        member = next(member for member in tar if member.name.endswith("fields.npy"))
    with path.open("r+b") as file:
        file.seek(member.offset_data)
        file.write(stored)

    def sign(manifest):
        sample = manifest["shards"][0]["samples"][0]
        sample[-1] = zlib.crc32(path.read_bytes()[: sample[-2]])

    edit(dataset / "manifest.json", sign)


@pytest.mark.parametrize("header", [HUGE_HEADER, {"descr": "|O", "fortran_order": False, "shape": (378,)}])
def test_an_array_that_is_absurd_or_pickled_is_not_read(dataset, header):
    np.lib.format.write_array_header_1_0(stored := io.BytesIO(), header)
    replace_first_array(dataset, stored.getvalue())
    with pytest.raises(OpmixError, match=r"train-00000\.tar is damaged.*an array claims"):
        open_dataset(dataset)[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["domain"]["axes"][0].update(size=10**12), "past the limit"),
        (lambda m: m["domain"]["axes"][0].update(size=10), "does not fit its manifest"),
        (lambda m: m["shards"][0]["samples"][0].__setitem__(5, 10**15), "places a sample outside"),
        (lambda m: m["shards"][0].update(file="../../outside.tar"), "is refused"),
        (lambda m: m.update(format_version=99), "Upgrade opmix"),
    ],
)
def test_a_false_manifest_is_refused(dataset, change, message, capsys):
    edit(dataset / "manifest.json", change)
    assert message in refused(capsys, "inspect", dataset)


def test_a_link_in_a_dataset_is_not_written_through(dataset, tmp_path):
    (tmp_path / "precious").write_text("kept")
    (dataset / "preview.png").symlink_to(tmp_path / "precious")
    assert main(["inspect", str(dataset)]) == 0
    assert (tmp_path / "precious").read_text() == "kept"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["settings"].update(width=60000), "its settings ask for"),
        (lambda m: m["settings"].update(experts=10**9), "past the limit"),
        (lambda m: m["settings"]["backbone"].update(layers=10**9), "from 1 to 256"),
        (lambda m: m["settings"]["backbone"].update(_target_="trap.Backbone"), "would import trap.Backbone"),
        (lambda m: m["settings"].update(basis="trap.Basis"), "would import trap.Basis"),
        (lambda m: m["settings"].update(backbone={"_target_": "framework.layers.spectral.Tensor"}), "would import"),
        (lambda m: m.update(format_version=2), "Upgrade opmix"),
    ],
)
def test_a_false_model_runs_no_code_and_takes_no_memory(model, change, message, tmp_path, monkeypatch, capsys):
    (tmp_path / "trap.py").write_text("raise SystemExit('it ran')")
    monkeypatch.syspath_prepend(tmp_path)
    edit(model / "model.json", change)
    assert message in refused(capsys, "export", model, "--out", tmp_path / "out")


def test_an_absurd_file_is_refused_before_it_is_read(tmp_path, capsys):
    with (tmp_path / "u.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, HUGE_HEADER)
    assert "u.npy" in refused(capsys, "import", tmp_path / "u.npy", "--out", tmp_path / "out")
    for shape, message in (((10, 20, 10**7, 10**7), "GB of memory"), ((10**12, 20, 64, 64), "past the limit")):
        with h5py.File(tmp_path / "u.h5", "w") as file:
            file.create_dataset("u", shape, "f4", chunks=(1, 1, 64, 64))
        arguments = ["import", tmp_path / "u.h5", "--axes", "sample,time,x,y", "--out", tmp_path / "out"]
        assert message in refused(capsys, *arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data.resolution=100000", "past the limit of"),
        ("data.resolution=4096 model.width=4096", "Training on a 4096×4096 grid"),
        ("model.width=60000", "GB of memory"),
        ("train.batch.samples=100000 train.rollout=11", "GB of memory"),
    ],
)
def test_a_run_that_cannot_fit_is_refused(overrides, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("data_tools.memory.machine_memory", lambda: 16 * 10**9)
    monkeypatch.setattr("launchers.plan.capacity.machine_memory", lambda: 16 * 10**9)
    arguments = ["recipe=imooe_multi_pde", "size=smoke", "cluster=local", "cluster.gpus_per_node=0", "data.only=[heat]"]
    assert message in refused(capsys, "launch", *arguments, "model.backbone.layers=1", *overrides.split())
    assert "Solving burgers on a 9000×9000" in refused(capsys, "generate", "burgers", "--resolution=9000", "--out=x")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("file", ["model/model.json", "checkpoints/step-00000004/training.json"])
def test_a_newer_run_is_left_as_it_is(run, toys, file):
    edit(run / file, lambda content: content.update(format_version=2))
    message = refusal(start([*MAIN_JOB, *job(toys / "torus", run, "train.steps=6")], run))
    assert f"{run / file} has format version 2" in message
    assert [folder.name[-1] for folder in sorted((run / "checkpoints").iterdir())] == ["2", "4"]


def test_newer_metrics_are_not_compared(run, capsys):
    edit(run / "metrics.json", lambda content: content.update(format_version=2))
    assert "Upgrade opmix" in refused(capsys, "compare", run, "--out", run / "table")


def test_a_resume_on_other_data_says_which_changed(run, tmp_path):
    other = write_toy(tmp_path / "torus", "torus", seed=1)
    message = refusal(start([*MAIN_JOB, *job(other, run, "train.steps=6")], run))
    assert "The data have changed" in message and "torus: " in message and opmix.load(run)


def test_a_run_that_is_older_than_a_setting_goes_on(run, toys, capsys):
    config = yaml.safe_load((run / "config.yaml").read_text())
    del config["model"]["substeps"], config["finetune"]
    (run / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    shutil.rmtree(RunFolder(run).records)
    arguments = ["launch", MAIN_JOB[2], *job(toys / "torus", run, "dry_run=true")]
    assert main(arguments) == 0
    assert "model.substeps: 1 -> 2" in refused(capsys, *arguments, "model.substeps=2")


@pytest.mark.parametrize("host", [socket.gethostname(), "another-machine"])
def test_a_second_launch_on_a_run_folder_is_refused(toys, tmp_path, host, capsys):
    command = [*MAIN_JOB, *job(toys / "torus", tmp_path, "train.steps=1000000")]
    first = start(command, tmp_path)
    try:
        assert any(line.startswith("train:") for line in first.stdout)
        edit(Journal.latest(RunFolder(tmp_path)).folder / "launch.json", lambda it: it["process"].update(host=host))
        assert "has jobs waiting or running" in refused(capsys, "launch", *command[2:])
    finally:
        first.kill()
    finish(first, -9)
    assert main(["status", str(tmp_path)]) == 1

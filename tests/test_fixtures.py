"""Files that a release wrote. They never change, and every later version must open them whole."""

import shutil

import numpy as np
import pytest
import torch

import opmix
from data_tools.files import read_json
from framework.saving.log_records import read_records
from launchers.cli import main
from opmix import open_dataset
from tests.support.data import ROOT
from tests.support.launching import MAIN_JOB, finish, start
from tests.support.reference import distance

FIRST = ROOT / "tests/fixtures/format-1"
UNFINISHED = ROOT / "tests/fixtures/format-1-run"
SETTINGS = (FIRST / "settings.txt").read_text().split()


def wave(speed):
    """What the dataset was made of: (time, field, x)."""
    phase = 2 * np.pi * (np.arange(8) / 8 - 0.05 * speed * np.arange(6)[:, None])
    return np.stack([np.sin(phase), 3 + np.cos(phase)], axis=1)


def test_the_dataset_holds_what_was_written(tmp_path):
    trajectories = list(open_dataset(FIRST / "dataset"))
    assert [trajectory.params["speed"] for trajectory in trajectories] == [1.0, 2.0, 1.5, 1.25]
    for trajectory in trajectories:
        assert trajectory.fields == pytest.approx(wave(trajectory.params["speed"]), abs=1e-6)
        assert trajectory.static.tolist() == [list(range(8))] and trajectory.forcing.shape == (6, 1, 8)
    assert main(["inspect", str(FIRST / "dataset"), "--preview", str(tmp_path / "preview.png")]) == 0


@pytest.mark.parametrize("folder", ["checkpoint", "export"])
def test_the_model_predicts_what_it_did(folder):
    given = open_dataset(FIRST / "dataset", "id")[0]
    drivers = {"params": given.params, "static": given.static[None], "forcing": given.forcing[None]}
    with torch.no_grad():
        found = opmix.load(FIRST / folder).rollout(given.fields[None, :2], 4, **drivers)
    assert found.numpy() == pytest.approx(np.load(FIRST / "prediction.npy"), abs=1e-5)


def test_training_goes_on_from_the_checkpoint_as_it_did(tmp_path):
    shutil.copytree(FIRST / "checkpoint", tmp_path / "checkpoints/step-00000004")
    command = [*MAIN_JOB, *SETTINGS, f"data.extra=['{FIRST / 'dataset'}']", f"run_dir={tmp_path}"]
    assert "Resumed after step 4." in finish(start(command, tmp_path))
    losses = [record["loss"] for record in read_records(tmp_path / "train.jsonl")]
    assert losses == pytest.approx(np.loadtxt(FIRST / "later_losses.txt").tolist(), rel=1e-4)


def test_an_unfinished_run_is_found_by_its_command_and_ends_as_it_did(tmp_path):
    """Its folder is named after its settings, and its files name a solver and a backbone that have since moved."""
    shutil.copytree(UNFINISHED, tmp_path, dirs_exist_ok=True)
    (run,) = (tmp_path / "runs").iterdir()
    output = finish(start([*MAIN_JOB[:2], *(UNFINISHED / "settings.txt").read_text().split()], tmp_path))
    assert "Resumed after step 4." in output and "generate:" not in output
    assert distance(opmix.load(run).state_dict(), opmix.load(UNFINISHED / "finished").state_dict()) < 1e-5
    found, expected = (read_json(folder / "metrics.json")["families"] for folder in (run, UNFINISHED / "finished"))
    for split in ("id", "ood"):
        assert found["burgers"][split].keys() >= expected["burgers"][split].keys()  # none is lost
        assert found["burgers"][split]["vrmse"] == pytest.approx(expected["burgers"][split]["vrmse"], rel=1e-5)


@pytest.mark.parametrize(("name", "error"), [("half", 2**-12), ("compressed", 1e-7), ("meshes", 1e-7)])
def test_the_indexed_datasets_of_version_2_hold_what_was_written(name, error):
    """Each is of sin(x + t), with 256 points on a line; or on a mesh of 6 and one of 7."""
    trajectories = list(open_dataset(ROOT / "tests/fixtures/format-2" / name))
    assert [one.fields.shape[2] for one in trajectories] == ([6, 7] if name == "meshes" else [256])
    for one in trajectories:
        x = one.mesh.positions[:, 0] if one.mesh else np.arange(256) / 256
        assert one.fields[:, 0] == pytest.approx(np.sin(np.add.outer(np.arange(3), x)), abs=error)

"""The whole chain on this machine, at size=smoke. The quick start, in test_commands.py, has all six families."""

import json
import os
import re

import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import opmix
from framework.saving.log_records import read_records
from launchers.cli import main
from opmix import open_dataset
from tests.support.launching import MAIN_JOB, finish, start
from tests.support.runs import assert_all_are_scored


@pytest.fixture(scope="module")
def smoke(tmp_path_factory, toys):
    """With no sbatch, from a folder whose packages have opmix's names, into paths with awkward characters."""
    home = tmp_path_factory.mktemp("home")
    for package in ("framework", "recipes", "launchers", "data_tools"):
        (home / package).mkdir()
        (home / package / "__init__.py").write_text("raise SystemExit('the wrong package')")
    run = home / "my run, é $HOME 'a'"
    data = ["data_dir=some data", "data.only=[heat]", f"data.extra=['{toys / 'line'}']"]
    command = [*MAIN_JOB, "size=smoke", f"run_dir={run}", *data]
    output = finish(start([*command, "evaluate.checkpoints=[last,best]"], home, fresh=True, env={"PATH": os.devnull}))
    return run, output, command


def test_the_first_lines_say_where_it_runs(smoke):
    assert smoke[1].startswith(
        "Running imooe_multi_pde on this machine (there is no sbatch on the PATH), at size=smoke"
    )
    assert re.search(r"24/24 .* left", smoke[1])


def test_every_family_is_scored_beside_persistence(smoke):
    assert_all_are_scored(smoke[0], {"heat": ["id", "ood"], "line": ["id"]})


def test_the_best_checkpoint_is_scored_too(smoke):
    metrics = json.loads((smoke[0] / "metrics.json").read_text())
    # Only the final model has its errors on val, from which these two come.
    estimates = dict.fromkeys(["estimated_rmse_by_lead", "good_for"])
    for family, splits in metrics["families"].items():
        for split, scores in splits.items():
            assert metrics["other_checkpoints"]["best"]["families"][family][split] | estimates == scores | estimates


def test_the_loaded_model_gives_the_reported_score(smoke):
    model = opmix.load(smoke[0])
    errors = []
    for trajectory in open_dataset(smoke[0].parent / "some data" / "heat", "ood"):
        drivers = {"params": trajectory.params, "static": trajectory.static[None], "forcing": trajectory.forcing[None]}
        prediction = model.rollout(trajectory.fields[None, :10], 11, family="heat", **drivers)[0].detach().numpy()
        errors.append(((prediction - trajectory.fields[10:]) ** 2).sum() / (trajectory.fields[10:] ** 2).sum())
    reported = json.loads((smoke[0] / "metrics.json").read_text())["families"]["heat"]["ood"]["nmse"]
    assert reported == pytest.approx(sum(errors) / len(errors), rel=1e-4)


def test_the_run_folder_records_the_settings_and_every_step(smoke):
    config = yaml.safe_load((smoke[0] / "config.yaml").read_text())
    assert config["data"]["families"]["heat"]["solver"]["resolution"] == 16 and config["versions"]["deepspeed"]
    history = list(read_records(smoke[0] / "train.jsonl"))
    assert [record["step"] for record in history] == list(range(1, 25))
    assert {family for record in history for family in record["family_loss"]} == {"heat", "line"}
    board = EventAccumulator(str(smoke[0] / "tensorboard")).Reload()
    plotted = {event.step: event.value for event in board.Scalars("grad_norm")}
    assert plotted == pytest.approx({step: history[step - 1]["grad_norm"] for step in (10, 20, 24)})


def test_status_shows_each_stage(smoke, capsys):
    assert main(["status", str(smoke[0])]) == 0
    output = capsys.readouterr().out
    assert re.findall(r"^(\w+) +done", output, re.MULTILINE) == ["generate", "train", "evaluate", "report"]
    assert "step 24/24" in output


def test_the_same_command_has_nothing_left_to_generate_or_train(smoke, capsys, monkeypatch):
    monkeypatch.chdir(smoke[0].parent)
    assert main(["launch", *smoke[2][2:], "cluster=local", "dry_run=true"]) == 0
    assert re.findall(r"^  (\w+): \d+ task", capsys.readouterr().out, re.MULTILINE) == ["evaluate", "report"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.width=9", "other settings (model.width: 8 -> 9)"),
        ("run_dir=new data.resolution=20", "resolution: 16 -> 20"),
    ],
)
def test_other_settings_in_the_same_folders_are_refused(smoke, capsys, monkeypatch, change, message):
    monkeypatch.chdir(smoke[0].parent)
    assert main(["launch", *smoke[2][2:], "cluster=local", *change.split()]) == 1
    assert message in capsys.readouterr().err


def test_generate_makes_what_the_main_job_makes(smoke, tmp_path):
    assert main(["generate", "heat", "--size", "smoke", "--out", str(tmp_path)]) == 0
    theirs = smoke[0].parent / "some data" / "heat"
    assert open_dataset(tmp_path)[-1].fields == pytest.approx(open_dataset(theirs)[-1].fields, abs=1e-6)

"""recipe=auto from end to end, on toy data."""

import json
import signal

import numpy as np
import pytest
import torch

import opmix
from framework.evaluation.candidates import CandidateRecord
from framework.saving.run_folder import RunFolder
from launchers.cli import main
from tests.support.launching import BRIEF_SCORING, OPMIX, finish, start, step_of, wait_for

QUICK = ["recipe=auto", "size=smoke", "cluster=local", *BRIEF_SCORING]


def candidates_of(run):
    return {row["name"]: row for row in json.loads((run / "metrics.json").read_text())["candidates"]}


def val_error(model, dataset):
    """By the definition of the VRMSE, over one frame."""
    errors = []
    for one in opmix.open_dataset(dataset, "val"):
        given = opmix.open_dataset(dataset).description.given_frames
        fields = torch.from_numpy(np.array(one.fields))
        (frame,) = model.rollout(fields[None, :given], 1, params=one.params)[0].detach()
        truth = fields[given].flatten(1)
        errors.append(((frame.flatten(1) - truth).square().mean(1) / truth.var(1, correction=0)).sqrt().mean())
    return float(np.mean(errors))


@pytest.mark.filterwarnings("ignore")
def test_it_resumes_and_hands_back_the_model_that_is_best_on_val(toys, tmp_path):
    run = tmp_path / "run"
    settings = ["train.minutes=0.4", "train.steps=30", "evaluate.rollouts_per_trajectory=1", "evaluate.effort=null"]
    command = [*OPMIX, "launch", *QUICK, *settings, f"dataset={toys / 'torus'}", f"run_dir={run}"]
    command.append(f"checkpoint={toys / 'pretrained'}")
    process = start(command, tmp_path)
    wait_for(lambda: step_of(run / "candidates/continuous/round-1"))
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=120)
    before = CandidateRecord.read(RunFolder(run), "fit")
    assert before.scored and not (run / "model").exists()
    output = finish(start(command, tmp_path))
    assert CandidateRecord.read(RunFolder(run), "fit").rounds[0] == before.rounds[0]
    rows = candidates_of(run)
    assert rows.keys() == {"fit", "continuous", "zero-shot", "finetune"}
    chosen = next(iter(rows.values()))
    assert chosen["val_vrmse"] == min(row["val_vrmse"] for row in rows.values()) and chosen["outcome"] == "chosen"
    assert val_error(opmix.load(run), toys / "torus") == pytest.approx(
        chosen["val_vrmse"], rel=1e-3, abs=1e-7
    )  # float32
    assert all(name in output and name in (run / "report.html").read_text() for name in rows)
    assert "holds a run of recipe=auto" in finish(start([*command, "recipe=fit", "checkpoint="], tmp_path), 1)


def test_each_candidate_that_does_not_apply_says_why(toys, tmp_path, capsys):
    assert main(["launch", *QUICK, f"dataset={toys / 'steady'}", f"run_dir={tmp_path}", "dry_run=true"]) == 0
    output = capsys.readouterr().out
    assert "Trying fit" in output and "continuous does not apply: steady is steady" in output
    assert not list(tmp_path.iterdir())


def test_data_with_no_val_split_are_refused(toys, tmp_path, capsys):
    train = opmix.open_dataset(toys / "torus", "train")
    opmix.write_dataset(tmp_path / "data", {"train": list(train)}, **vars(train.description))
    assert main(["launch", *QUICK, f"dataset={tmp_path / 'data'}", f"run_dir={tmp_path / 'run'}"]) == 1
    assert "chooses on the val split" in capsys.readouterr().err


@pytest.mark.slow
def test_the_bar_counts_the_time_of_a_budget(toys, tmp_path):
    overrides = ["recipe=fit", *QUICK[1:], "train.minutes=0.05", f"dataset={toys / 'torus'}", "run_dir=run"]
    bars = [line for line in finish(start([*OPMIX, "launch", *overrides], tmp_path)).splitlines() if "%|" in line]
    assert bars[-1].startswith("train 100%") and " s [" in bars[-1]

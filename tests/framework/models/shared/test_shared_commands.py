"""The shared mixture goes through training, evaluation, fine-tuning, prediction and export, on data of any family."""

import shutil

import h5py
import numpy as np
import pytest
import torch

import opmix
from launchers.cli import main
from launchers.config.composition import compose
from tests.support.launching import OPMIX, finish, start
from tests.support.reference import distance
from tests.support.runs import scores
from tests.support.shared import drifting, over_persistence

LAUNCH = ["launch", "size=smoke", "cluster=local", "cluster.cpus_per_rank=1", "evaluate.splits=[id]"]
PRETRAIN = [*LAUNCH, "recipe=shared", "data.only=[random_line,random_line_driven,korteweg_de_vries]"]
PRETRAIN += ["data_dir=data", "train.steps=6", "train.checkpoint_every=3"]


def write(folder, trajectories, splits):
    parts = {split: [opmix.Trajectory(trajectories(10 * n + k)) for k in range(2)] for n, split in enumerate(splits)}
    domain = opmix.Grid([opmix.Axis("east", 12), opmix.Axis("north", 10)])
    opmix.write_dataset(folder, parts, family=folder.name, domain=domain, fields=["salt"], given_frames=6)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A run that has seen only lines, and two planar datasets: one follows an equation, and one follows none."""
    home = tmp_path_factory.mktemp("shared")
    write(home / "drift", lambda seed: 35 + drifting((12, 10), 10, seed), ["train", "val", "id"])
    flickering = np.array([0, 1, 2, 3, 4, 3, 2, 1, 0, 1])
    write(home / "flicker", lambda seed: drifting((12, 10), 5, seed)[flickering], ["id"])
    finish(start([*OPMIX, *PRETRAIN, "run_dir=base"], home))
    return home


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)


def frames_of(dataset):
    return torch.from_numpy(np.stack([trajectory.fields for trajectory in opmix.open_dataset(dataset, "id")]))


def test_a_left_out_equation_is_scored_and_never_trained_on(home):
    assert list(opmix.load("base").families) == ["random_line", "random_line_driven"]
    assert "korteweg_de_vries" not in (home / "base/train.jsonl").read_text()
    assert scores(home / "base")["korteweg_de_vries"]["self_check"] < 0.5
    assert (home / "base/report.html").read_text().count("(not in training)") == 1


def test_evaluating_a_run_again_includes_what_it_left_out(home):
    extra = compose(["recipe=evaluate", "checkpoint=base", "cluster=local"]).data.extra
    assert sorted(extra) == sorted(str(home / "data" / name) for name in scores(home / "base"))


def test_generate_writes_a_family_of_the_corpus_at_any_resolution(tmp_path):
    assert (
        main(["generate", "random_line_2", "--size", "smoke", "--resolution", "20", "--out", str(tmp_path / "d")]) == 0
    )
    assert opmix.open_dataset(tmp_path / "d", "train")[0].fields.shape == (21, 2, 20)


def test_a_model_of_its_own_families_cannot_leave_one_out(capsys):
    assert main([*LAUNCH, "recipe=imooe", "data.left_out=[heat]", "dry_run=true"]) == 1
    assert "cannot forecast heat without training on it" in capsys.readouterr().err


def test_evaluation_takes_any_fields_and_grid_and_gives_the_error_of_a_rollout(home):
    output = finish(start([*OPMIX, *LAUNCH, "recipe=evaluate", "checkpoint=base", "dataset=drift", "run_dir=a"], home))
    assert "4 frame(s)" in output and "Warning" not in output
    frames = frames_of("drift")
    model = opmix.load("base")
    domain = opmix.open_dataset("drift").description.domain
    errors = model.rollout(frames[:, :6], 4, domain=domain).detach() - frames[:, 6:]
    expected = errors.square().flatten(1).mean(1).sqrt() / frames[:, 6:].flatten(1).std(1, correction=0)
    found = scores(home / "a")["drift"]
    assert found["vrmse"] == pytest.approx(float(expected.mean()), rel=0.02)
    assert found["vrmse"] < 0.1 * found["persistence_vrmse"]
    checked = model.self_check(frames[:, :6], domain=domain, effort=0)
    assert found["self_check"] == pytest.approx(float(checked.mean()), rel=0.02)
    assert sum(found["shares"].values()) == pytest.approx(1) and ">experts<" in (home / "a/report.html").read_text()


def test_evaluation_warns_of_forecasts_that_are_not_good_and_needs_no_train_split(home):
    command = [*OPMIX, *LAUNCH, "recipe=evaluate", "checkpoint=base", "dataset=flicker", "run_dir=b"]
    warning = "2 of 2 forecasts are good for 0 frames; then no better than persistence"
    assert warning in finish(start(command, home))
    assert warning in (home / "b/report.html").read_text()


def test_predict_takes_a_bare_array_and_says_how_good_the_forecast_is(tmp_path, capsys):
    frames = np.concatenate([drifting((20,), 12, 0), 7 + drifting((20,), 12, 1)], axis=1)
    np.save(tmp_path / "u.npy", frames[:8])
    options = ["--axes", "time,field,x", "--steps", "4", "--out", str(tmp_path / "p.h5")]
    assert main(["predict", "base", str(tmp_path / "u.npy"), *options]) == 0
    assert "good for all 4 frame(s)" in capsys.readouterr().out
    with h5py.File(tmp_path / "p.h5") as file:
        forecast = np.stack([values[:] for values in file.values() if values.ndim == 3], axis=2)
    assert over_persistence(torch.from_numpy(forecast), torch.from_numpy(frames)[None], 8) < 0.1


def test_fine_tuning_starts_from_every_weight_and_still_takes_any_family(home):
    tuning = [*LAUNCH, "recipe=finetune", "checkpoint=base", "dataset=drift", "train.steps=2", "train.learning_rate=0"]
    finish(start([*OPMIX, *tuning, "run_dir=tuned"], home))
    tuned = opmix.load("tuned")
    assert distance(tuned.state_dict(), opmix.load("base").state_dict()) == 0
    assert tuned.rollout(torch.from_numpy(drifting((20,), 6))[None], 2).shape == (1, 2, 1, 20)


@pytest.mark.parametrize("option", ["finetune.weights=adapters", "family=random_line"])
def test_fine_tuning_refuses_what_is_about_a_familys_own_weights(option, capsys):
    assert main([*LAUNCH, "recipe=finetune", "checkpoint=base", "dataset=drift", option, "dry_run=true"]) == 1
    assert f"{option} does not apply" in capsys.readouterr().err


def test_a_steady_problem_is_sent_to_fit(toys, capsys):
    assert main([*LAUNCH, "recipe=evaluate", "checkpoint=base", f"dataset={toys / 'steady'}", "dry_run=true"]) == 1
    assert "Use recipe=fit" in capsys.readouterr().err


def test_an_export_forecasts_as_its_run_does(tmp_path):
    assert main(["export", "base", "--out", str(tmp_path / "out")]) == 0
    history = frames_of("drift")[:, :6]
    assert opmix.load(tmp_path / "out").rollout(history, 2).equal(opmix.load("base").rollout(history, 2))


def test_onnx_is_refused_with_the_option_that_works(tmp_path, capsys):
    assert main(["export", "base", "--out", str(tmp_path / "out"), "--onnx"]) == 1
    assert "Use --torch-export" in capsys.readouterr().err


@pytest.mark.slow
def test_its_graph_reads_an_equation_that_it_was_not_traced_on(tmp_path):
    assert main(["export", "base", "--out", str(tmp_path / "out"), "--torch-export", "--family", "random_line"]) == 0
    step = torch.export.load(tmp_path / "out/random_line.pt2").module()
    frames = torch.from_numpy(drifting((64,), 11))[None]
    assert over_persistence(step(frames[:, :10])[:, None], frames, 10) < 0.02


@pytest.mark.slow
def test_it_resumes_to_the_same_weights(home):
    shutil.copytree(home / "base/checkpoints/step-00000003", home / "again/checkpoints/step-00000003")
    assert "Resumed after step 3." in finish(start([*OPMIX, *PRETRAIN, "run_dir=again"], home))
    assert distance(opmix.load("again").state_dict(), opmix.load("base").state_dict()) == 0

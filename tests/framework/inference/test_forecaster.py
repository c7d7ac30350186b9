"""A model that is no mixture goes through all of opmix, as one file of the user's: examples/stencil_model.py."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch

import opmix
from framework.placement.device_mesh import DeviceMesh
from framework.saving.log_records import read_records
from framework.training.engine.preparing import prepare_model
from framework.training.settings import TrainSettings
from launchers.cli import main
from launchers.config.composition import compose
from tests.support.data import ROOT
from tests.support.launching import OPMIX, finish, start
from tests.support.models import problem_of
from tests.support.reference import distance

MODEL = ["+model.forecaster._target_=stencil_model.Stencil", "+model.forecaster.hidden=16"]
FIT = ["launch", "recipe=fit", "dataset=waves", "size=smoke", "cluster=local", "cluster.cpus_per_rank=1", *MODEL]
FIT += ["train.steps=200", "train.checkpoint_every=120", "train.learning_rate=0.02"]


def waves(count, seed):
    """Solutions of u_t + speed u_x = 0."""
    random = np.random.default_rng(seed)
    for speed in random.uniform(0.5, 1.5, count):
        position = np.arange(24) / 24 - speed * 0.02 * np.arange(8)[:, None]
        frames = sum(random.normal() * np.sin(2 * np.pi * (k * position + random.random())) for k in (1, 2))
        yield opmix.Trajectory(5 + frames[:, None], {"speed": speed})


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A working directory with the model's file, a dataset, and the finished run `whole`."""
    home = tmp_path_factory.mktemp("stencil")
    shutil.copy(ROOT / "examples/stencil_model.py", home)
    splits = {"train": waves(24, 0), "val": waves(2, 1), "id": waves(4, 2)}
    names = {"family": "waves", "fields": ["u"], "parameters": ["speed"]}
    opmix.write_dataset(home / "waves", splits, domain=opmix.Grid([opmix.Axis("x", 24)]), given_frames=2, **names)
    finish(start([*OPMIX, *FIT, "run_dir=whole"], home))
    return home


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.syspath_prepend(home)
    monkeypatch.delitem(sys.modules, "stencil_model", raising=False)


def scores(run):
    return json.loads((run / "metrics.json").read_text())["families"]["waves"]["id"]


def weights(path):
    return opmix.load(path, trust=True).state_dict()


def resumed(home, name, *overrides):
    """The run `whole`, taken up again from its first checkpoint."""
    shutil.copytree(home / "whole/checkpoints/step-00000120", home / name / "checkpoints/step-00000120")
    assert "Resumed after step 120." in finish(start([*OPMIX, *FIT, f"run_dir={name}", *overrides], home))
    return home / name


def test_it_learns_and_is_scored(home):
    assert scores(home / "whole")["vrmse"] < 0.2 * scores(home / "whole")["persistence_vrmse"]
    assert "waves" in (home / "whole/report.html").read_text()


def test_it_is_saved_and_loaded_and_gives_the_reported_score(home):
    model = opmix.load("whole", trust=True)
    assert type(model).__name__ == "Stencil" and isinstance(model, opmix.Forecaster)
    assert sum(weight.numel() for weight in model.parameters()) == (5 + 1) * 16 + (16 + 1)
    errors = []
    for trajectory in opmix.open_dataset("waves", "id"):
        frames = torch.from_numpy(trajectory.fields)[None]
        forecast = model.rollout(frames[:, :2], 6, params=trajectory.params).detach()
        errors.append((forecast - frames[:, 2:]).square().mean().sqrt() / frames[:, 2:].std(correction=0))
    assert scores(home / "whole")["vrmse"] == pytest.approx(np.mean(errors), rel=1e-3)


def test_its_file_is_imported_only_on_trust():
    with pytest.raises(opmix.OpmixError, match=r"would import stencil_model\.Stencil"):
        opmix.load("whole")
    assert "stencil_model" not in sys.modules


def test_it_resumes_to_the_same_weights(home):
    assert distance(weights(resumed(home, "again")), weights("whole")) == 0


def test_it_is_exported_with_a_graph_of_one_step(tmp_path):
    assert main(["export", "whole", "--out", str(tmp_path / "out"), "--torch-export", "--trust"]) == 0
    assert distance(weights(tmp_path / "out"), weights("whole")) == 0
    trajectory = opmix.open_dataset("waves", "id")[0]
    history = torch.from_numpy(trajectory.fields)[None, :2]
    step = torch.export.load(tmp_path / "out/waves.pt2").module()
    expected = opmix.load("whole", trust=True).rollout(history, 1, params=trajectory.params)[:, 0]
    torch.testing.assert_close(step(history, torch.tensor([[trajectory.params["speed"]]])), expected)


@pytest.mark.parametrize("override", ["placement.expert=2", "placement.space=2"])
def test_what_needs_experts_is_refused(override, capsys):
    assert main([*FIT, "run_dir=refused", override]) == 1
    assert "Stencil has no Experts" in capsys.readouterr().err


def test_the_largest_size_gives_it_bf16_only_when_asked():
    large = [word.replace("size=smoke", "size=large") for word in FIT[1:]]
    assert [compose([*large, *more]).train.precision for more in ([], ["train.precision=bf16"])] == ["tf32", "bf16"]


@pytest.mark.parametrize(
    ("settings", "least", "most"),
    [({"precision": "bf16"}, 1e-5, 2e-2), pytest.param({"compile": True}, 0, 1e-5, marks=pytest.mark.slow)],
)
def test_it_takes_bf16_and_compiling(settings, least, most):
    model = opmix.load("whole", trust=True)
    problem = problem_of(model, torch.from_numpy(next(waves(1, 3)).fields[None, :2]).float())
    expected = model(problem, 3).frames
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    prepare_model(model, TrainSettings(**settings), DeviceMesh(), zero=0)
    found = model(problem, 3).frames
    assert found.dtype == torch.float32 and least <= distance({"": found}, {"": expected}) < most
    assert (torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs) == ("compile" in settings)


@pytest.mark.slow
def test_it_takes_the_same_steps_on_two_data_ranks(home):
    run = resumed(home, "divided", "placement.data=2", "zero=3")
    divided, whole = (
        [record["loss"] for record in read_records(path / "train.jsonl")] for path in (run, home / "whole")
    )
    assert divided[:10] == pytest.approx(whole[120:130], rel=1e-4)


@pytest.mark.slow
def test_fine_tuning_starts_from_its_weights(home):
    tuning = ["recipe=finetune", "checkpoint=whole", "trust=true", "dataset=waves", "size=smoke", "cluster=local"]
    finish(start([*OPMIX, "launch", *tuning, "train.steps=2", "train.learning_rate=0", "run_dir=tuned"], home))
    assert distance(weights("tuned"), weights("whole")) == 0

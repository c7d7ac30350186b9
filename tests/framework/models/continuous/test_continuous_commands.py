"""recipe=continuous trains, resumes, is placed, fine-tunes, predicts and exports like any other."""

import numpy as np
import onnxruntime
import pytest
import xarray

import opmix
from launchers.cli import main
from tests.support.equations import burgers, write_equation
from tests.support.ranks import run_on_ranks
from tests.support.reference import distance
from tests.support.warm import warm_jobs

SMOKE = ("size=smoke", "cluster=local")
PLAN = {
    "families": ["box", "globe"],
    "steps": 4,
    "model": {"forecaster": {"_target_": "continuous", "effort": 0.002, "enough": 0}},
}


@pytest.fixture(scope="module")
@warm_jobs()
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("continuous")
    dataset = write_equation(folder / "data", "burgers", is_uneven=True)
    return opmix.launch("recipe=continuous", *SMOKE, f"dataset={dataset}", f"run_dir={folder / 'run'}")


def test_uneven_steps_are_scored_and_the_equation_is_reported(run):
    assert run.metrics["families"]["burgers"]["id"]["vrmse"] < 1e-3
    assert "nu Δu" in opmix.load(run).equation() and "nu Δu" in (run.folder / "report.html").read_text()


def test_predict_steps_as_its_input_does_from_one_frame(run, tmp_path):
    exact = burgers(np.random.default_rng(1), 0.5, 0.25 * np.arange(4))[:, 0]
    np.save(tmp_path / "start.npy", exact[:1])
    options = ["--axes", "time,x", "--dt", "0.25", "--param", "nu=0.5", "--steps", "3", "--out", str(tmp_path / "f.nc")]
    assert main(["predict", str(run.folder), str(tmp_path / "start.npy"), *options]) == 0
    forecast = xarray.load_dataset(tmp_path / "f.nc")
    assert forecast["u"].values.squeeze() == pytest.approx(exact[1:], abs=1e-3)
    assert np.diff(forecast["time"]) == pytest.approx(0.25)


@pytest.mark.slow
def test_an_onnx_graph_takes_the_true_step(run, tmp_path):
    assert main(["export", str(run.folder), "--out", str(tmp_path / "out"), "--onnx"]) == 0
    exact = burgers(np.random.default_rng(1), 0.5, 0.1 * np.arange(4))[None].astype(np.float32)
    inputs = {"history": exact[:, :3], "params": np.float32([[0.5]])}
    (frame,) = onnxruntime.InferenceSession(tmp_path / "out/burgers.onnx").run(None, inputs)
    assert frame == pytest.approx(exact[:, 3], abs=1e-3)


@warm_jobs()
def test_fine_tuning_on_one_viscosity_keeps_what_it_knew_of_others(run, tmp_path):
    dataset = write_equation(tmp_path / "data", "burgers", count=1)
    tuned = opmix.launch(
        "recipe=finetune", *SMOKE, f"checkpoint={run.folder}", f"dataset={dataset}", f"run_dir={tmp_path / 'run'}"
    )
    assert tuned.metrics["families"]["burgers"]["id"]["vrmse"] < 1e-3


@pytest.mark.slow
def test_any_placement_takes_the_same_steps_and_resumes_exactly(toys, tmp_path):
    def train(name, placement, **more):
        return {"action": "train", "placement": placement, "run": str(tmp_path / name), **PLAN, **more}

    one = [train("one", (1, 1, 1)), *(train("halted", (1, 1, 1), stop_after=stop) for stop in (2, None))]
    for count, cases in ((1, one), (4, [train("experts", (2, 2, 1), zero=3), train("space", (1, 2, 2))])):
        (folder := tmp_path / f"ranks {count}").mkdir()
        run_on_ranks(count, cases, toys, folder)
    whole, halted, *placed = (opmix.load(tmp_path / name) for name in ("one", "halted", "experts", "space"))
    assert whole.findings == halted.findings and distance(halted.state_dict(), whole.state_dict()) == 0
    # The noise on `globe` lies mostly outside the sphere's modes, so it has no equation, and no coefficient to learn.
    assert [bool(weight.any()) for name, weight in whole.named_parameters() if "shifts" in name] == [True, False]
    assert all(distance(model.state_dict(), whole.state_dict()) < 1e-5 for model in placed)

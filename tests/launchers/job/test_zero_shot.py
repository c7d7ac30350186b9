"""A run's report shows left-out equations, forecast zero-shot, beside its own scores."""

import statistics

import numpy as np
import pytest

import opmix
from data_tools.files import read_json
from data_tools.solvers.left_out import Wave
from data_tools.sources.generation import Generation, GenerationSettings, SplitSize
from framework.evaluation.reporting import figures
from framework.evaluation.results import ZERO_SHOT
from framework.placement.device_mesh import DeviceMesh
from launchers.config.composition import compose
from launchers.job.stages import ArrayTask, StageRunner
from launchers.plan.preflight import make_plan
from launchers.studies.definition import read_study
from launchers.studies.planning import compose_study
from tests.support.launching import SMALL_STUDY

MAIN_JOB = ["recipe=imooe_multi_pde", "cluster=local"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_main_job_has_all_eight_and_is_the_same_run_without_them():
    recipe = compose(MAIN_JOB)
    plan = make_plan(recipe)
    left_out = compose(["recipe=shared", "cluster=local"]).data.left_out
    assert {case.family for case in plan.cases if case.checkpoint == ZERO_SHOT} == set(left_out)
    assert plan.zero_shot_model == "opmix-base"
    without = compose([*MAIN_JOB, "zero_shot.trajectories=0"])
    assert without.run_dir == recipe.run_dir
    assert ZERO_SHOT not in {case.checkpoint for case in make_plan(without).cases}


def test_a_study_does_not_repeat_them_in_each_run(tmp_path):
    (tmp_path / "study.yaml").write_text(SMALL_STUDY)
    (run,) = compose_study(read_study(str(tmp_path / "study.yaml")), ["cluster=local"]).all
    assert run.recipe.zero_shot.trajectories == 0


def test_they_are_scored_once_though_the_job_is_stopped_and_are_reported(toys, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "family_charts", lambda splits: [])
    scored = ["recipe=evaluate", f"checkpoint={toys / 'pretrained'}", f"dataset={toys / 'torus'}", "cluster=local"]
    unseen = ["zero_shot.trajectories=1", "zero_shot.equations=[wave,korteweg_de_vries]", "evaluate.splits=[id]"]
    plan = make_plan(compose(scored + unseen))
    run, runner = plan.recipe.run, StageRunner.of(plan)
    first, second = (case.path(run, ".json") for case in plan.cases[1:])
    assert not runner.evaluate(ArrayTask(), DeviceMesh(), first.exists)
    assert not second.exists()
    written = first.stat().st_mtime_ns
    for task in range(2):
        assert runner.evaluate(ArrayTask(task, 2), DeviceMesh(), lambda: False)
    assert first.stat().st_mtime_ns == written
    runner.report()

    metrics = read_json(run.metrics)
    found = metrics["zero_shot"]
    assert list(metrics["families"]) == ["torus"] and list(found["families"]) == ["wave", "korteweg_de_vries"]
    ratios = [scores["vrmse"] / scores["persistence_vrmse"] for scores in found["families"].values()]
    assert found["ratio"] == pytest.approx(statistics.geometric_mean(ratios)) and found["ratio"] < 0.2
    assert "Equations that opmix-base has never seen" in run.report.read_text()

    sizes = GenerationSettings(id=SplitSize(1, 1))
    list(Generation(Wave(resolution=128), sizes, tmp_path / "wave", only=["id"]).run())
    frames = opmix.open_dataset(tmp_path / "wave", "id")[0].fields
    errors = np.sqrt(np.square(frames[10:] - frames[9]).mean((0, 2))) / frames[10:].std((0, 2))
    assert found["families"]["wave"]["persistence_vrmse"] == pytest.approx(errors.mean(), rel=1e-4)

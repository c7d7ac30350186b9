"""Every warning of a run reaches metrics.json and the report: once, and for as long as it holds."""

import json
import logging
import warnings
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from data_tools.files import read_json, remove
from data_tools.format.manifest import Manifest
from data_tools.notices import Notice
from framework.evaluation.reporting import figures
from framework.models.mixture.model import Mixture
from framework.models.settings import FamilySpec
from framework.placement.device_mesh import DeviceMesh
from framework.placement.process_group import ProcessGroup
from framework.saving.models import write_whole_model
from framework.saving.run_outputs import run_output
from framework.training import trainer
from framework.training.checkpoints import Checkpoints
from framework.training.engine import deepspeed_setup
from framework.training.skips import DivergenceError
from launchers.cli import main
from launchers.config.composition import compose
from launchers.job import stages
from launchers.job.messages import listening
from launchers.job.stages import ArrayTask, StageRunner
from launchers.plan.plan import RESOURCES, Job
from launchers.plan.preflight import make_plan
from opmix import Trajectory, write_dataset
from tests.support.data import DOMAINS, write_toy

ON_THE_CPU = Notice.warning("device", "this job runs on the <CPU>.")
IDLE = Notice.warning(RESOURCES, "some ranks are idle.")


def launch(*overrides, job_notes=(), heard=()):
    """Run a plan's stages in this process, each with a runner of its own, and return the notices in metrics.json."""
    plan = make_plan(compose(["size=smoke", "cluster=local", *overrides]))
    plan.recipe.write()
    for stage in plan.stages:
        runner = StageRunner.of(plan)
        if stage.name == "train":
            runner = runner.within(Job("train", notes=job_notes), heard)
        if stage.name == "report":
            runner.report()
        else:
            getattr(runner, stage.name)(ArrayTask(), DeviceMesh(), lambda: False)
    return [Notice(**notice) for notice in read_json(plan.recipe.run.metrics)["notices"]]


@pytest.fixture
def data(tmp_path):
    folder = write_toy(tmp_path / "line", "line")
    source = {"notes": ["x is taken as periodic."], "added": [{"notes": ["Warning: a holds -999."]}]}
    replace(Manifest.read(folder), source=source).write(folder)
    return folder


@pytest.fixture(autouse=True)
def in_training(monkeypatch, tmp_path):
    """What the next training does, beside its steps. It stands in for DeepSpeed, and charts are not drawn."""
    events = []

    def train(config, run, must_stop):
        while events:
            events.pop()()
        inputs = {source.description.family: source.fingerprint for source in config.sources}
        model = Mixture(config.model, [FamilySpec(s.description, s.statistics, s.fusion) for s in config.sources])
        checkpoints = Checkpoints(run, inputs, 1, ProcessGroup())
        checkpoints.begin(SimpleNamespace(model=model, weights=list, moments=list), config.train.steps)
        checkpoints.close()
        with run_output(run, run.model).writing() as draft:
            draft.mkdir()
            write_whole_model(draft, model, config.train.steps)
        return True

    monkeypatch.setattr(deepspeed_setup, "deepspeed_for", lambda ranks: None)
    monkeypatch.setattr(stages, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(
        trainer, "Trainer", lambda config, run, ranks: SimpleNamespace(train=partial(train, config, run))
    )
    monkeypatch.setattr(figures, "_chart", lambda *_: figures.Chart("", ""))
    return events


def test_notices_last_through_resumes_and_relaunches_while_they_hold(data, tmp_path, in_training):
    run = tmp_path / "run"
    job = ["recipe=fit", f"dataset={data}", f"run_dir={run}"]
    in_training.append(lambda: logging.getLogger("framework.training").warning("%s is damaged.", "step-1"))
    first = launch(*job, "train.steps=2", job_notes=(IDLE, Notice.note(RESOURCES, "A partition.")), heard=[ON_THE_CPU])
    imports = {Notice.note("import", "line: x is taken as periodic."), Notice.warning("import", "line: a holds -999.")}
    events = {ON_THE_CPU, Notice.warning("train", "step-1 is damaged.")}
    assert {IDLE, *events, *imports} == {notice for notice in first if notice.kind not in ("settings", "no_estimate")}
    assert launch(*job, "train.steps=2") == first  # nothing is trained

    lost = {"steps": 3, "grad_norm": None, "family_loss": {"line": None}}
    records = [{"step": step, "skipped": step > 1, **lost} for step in (1, 2, 3)]
    (run / "train.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    second = launch(*job, "train.steps=3", heard=[ON_THE_CPU])
    texts = "\n".join(notice.text for notice in second)
    assert len(set(second)) == len(second) and events | imports < set(second) and IDLE not in second
    assert "steps 2, 3 were skipped" in texts and "train.steps=3" in texts and "train.steps=2" not in texts
    page = (run / "report.html").read_text()
    assert page.count("runs on the &lt;CPU&gt;") == page.count("is damaged") == page.count("taken as periodic") == 1

    remove(run / "checkpoints")
    assert not events & set(launch(*job, "train.steps=4"))


def test_what_the_plan_and_the_evaluation_both_say_is_said_once(toys, tmp_path):
    usual, fields = np.random.default_rng(0).standard_normal((2, 5, 2, 9, 6))
    splits = {
        "id": [Trajectory(usual)],
        "ood": [Trajectory(fields * np.where(np.arange(5) < 3, 1e30, 1)[:, None, None, None])],
    }
    write_dataset(tmp_path / "d", splits, family="torus", domain=DOMAINS["torus"], fields=["a", "b"], given_frames=3)
    job = [f"checkpoint={toys / 'pretrained'}", f"dataset={tmp_path / 'd'}", f"run_dir={tmp_path / 'run'}"]
    notices = launch("recipe=evaluate", *job, "evaluate.checkpoints=[best]", "evaluate.params=typical")
    assert [(notice.kind, notice.text.partition(":")[0]) for notice in notices[1:]] == [
        ("diverged", "torus, ood"),
        ("missing_input", "torus"),
        ("no_estimate", "torus, id"),
        ("trust", "torus"),
    ]
    assert notices[0].kind == "checkpoint" and all(notice.is_warning for notice in notices[:2])


def test_only_opmixs_own_warnings_are_heard_and_all_are_still_shown(tmp_path):
    heard = []
    rounded = {"train": [Trajectory(1e6 + 1e-4 * np.arange(16.0).reshape(4, 1, 4))]}
    with pytest.warns(UserWarning) as shown, listening(heard.append, "train"):
        write_dataset(tmp_path / "d", rounded, family="d", domain=DOMAINS["line"], fields=["u"])
        warnings.warn("a library's", stacklevel=1)
        logging.getLogger("torch").warning("a library's")
    assert heard and heard == [Notice.warning("train", str(one.message)) for one in shown.list[:-1]]


def test_a_seed_whose_training_diverged_stays_in_a_comparison(data, tmp_path, capsys, in_training):
    job = ["recipe=fit", f"dataset={data}", "train.steps=2"]
    launch(*job, f"run_dir={tmp_path / 'runs/0'}")
    compare = ["compare", str(tmp_path / "runs"), "--metrics=the_well_vrmse,pdebench_frmse", f"--out={tmp_path / 'c'}"]
    assert main(compare) == 0 and "∞" not in capsys.readouterr().out
    in_training.append(Mock(side_effect=DivergenceError("Training diverged.")))
    with pytest.raises(DivergenceError):
        launch(*job, "seed=1", f"run_dir={tmp_path / 'runs/1'}")
    assert main(compare) == 0
    row = (tmp_path / "c" / "table.md").read_text().splitlines()[2]
    assert row.count("∞") == 2 and "2 (1 diverged)" in row

import json

import psutil
import pytest

from framework.saving.log_records import read_records
from launchers.cli import main
from tests.support.launching import finish, start, step_of, toy_job, wait_for


@pytest.mark.slow
def test_memory_is_flat_over_2000_steps(toys, tmp_path):
    settings = ["cluster=local", "train.steps=100000", "train.rollout_start=0", "model.backbone.layers=1"]
    launcher = start(
        toy_job(toys, tmp_path, *settings, "train.checkpoint_every=100", "train.validate_every=200"),
        tmp_path,
        fresh=True,
    )
    try:
        wait_for(lambda: step_of(tmp_path) >= 250, pause=0.2)
        (mark,) = tmp_path.glob("jobs/*/train/marks/0-0.json")
        rank = psutil.Process(json.loads(mark.read_text())["process"]["pid"])
        early = rank.memory_info().rss
        files = rank.num_fds()
        wait_for(lambda: step_of(tmp_path) >= 2250, seconds=600, pause=0.2)
        assert rank.memory_info().rss - early < 10e6 and rank.num_fds() <= files + 3
    finally:
        launcher.terminate()
    finish(launcher, 130)


@pytest.mark.slow
def test_weights_and_biases_gets_every_launch_of_a_run_offline(toys, tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.delenv("WANDB_MODE", raising=False)
    home = {f"WANDB_{name}_DIR": str(tmp_path / "home") for name in ("CACHE", "CONFIG", "DATA")}
    for steps in (10, 20):
        command = toy_job(toys, tmp_path / "run", "cluster=local", "train.wandb=my project", f"train.steps={steps}")
        finish(start(command, tmp_path, env=home))
    first, second = sorted(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
    history = list(read_records(tmp_path / "run/train.jsonl"))
    assert first.name == second.name
    for file, record in ((first, history[9]), (second, history[19])):
        assert repr(record["loss"])[:12].encode() in file.read_bytes() and b"my project" in file.read_bytes()


def test_weights_and_biases_is_optional(toys, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("launchers.plan.preflight.find_spec", lambda name: None)
    assert main(["launch", *toy_job(toys, tmp_path, "cluster=local", "train.wandb=mine")[2:]]) == 1
    assert "pip install wandb" in capsys.readouterr().err

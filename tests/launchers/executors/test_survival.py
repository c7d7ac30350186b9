"""Local runs that are killed, damaged, cancelled or started by torchrun."""

import os
import random
import signal
import sys
import time

import pytest

from framework.saving.log_records import read_records
from framework.saving.run_folder import RunFolder
from launchers.cli import main
from launchers.job.journal import Journal
from launchers.job.processes import find_process
from tests.support.launching import finish, start, step_of, toy_job, wait_for
from tests.support.reference import distance
from tests.support.runs import weights

STEPS = 33
SETTINGS = ("cluster=local", f"train.steps={STEPS}", "train.checkpoint_every=1", "train.validate_every=11")
SPREAD = ("placement.data=2", "zero=2")


def ranks_of(run):
    marks = Journal.latest(RunFolder(run)).marks("train")
    return [mark["process"] for mark in sorted(marks, key=lambda mark: mark["rank"])]


@pytest.fixture(scope="module")
def unbroken(toys, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    finish(start(toy_job(toys, run, *SETTINGS, *SPREAD), run))
    return run


def test_checkpoints_are_pruned_to_the_last_few_and_the_best(unbroken):
    scores = {
        record["step"]: record["val_vrmse"]
        for record in read_records(unbroken / "train.jsonl")
        if "val_vrmse" in record
    }
    kept = {int(folder.name[5:]) for folder in (unbroken / "checkpoints").iterdir()}
    assert kept == {STEPS - 2, STEPS - 1, STEPS, min(scores, key=scores.get)}


def test_a_run_survives_a_bad_day_bit_for_bit(toys, unbroken, tmp_path, capsys):
    run = tmp_path / "run"
    command = toy_job(toys, tmp_path / "run", *SETTINGS, *SPREAD)

    def launched_until(step):
        process = start(command, tmp_path)
        wait_for(lambda: step_of(run) >= step or process.poll() is not None)
        assert process.poll() is None, process.communicate()[0]
        return process

    # The launcher alone is killed: its jobs must not live on.
    launcher = launched_until(5)
    launcher.kill()
    finish(launcher, -signal.SIGKILL)
    wait_for(lambda: not any(map(find_process, ranks_of(run))), seconds=30)

    # One rank is killed, while the other cannot notice: the job ends with an error that names the first.
    launcher = launched_until(step_of(run) + 5)
    os.kill(ranks_of(run)[0]["pid"], signal.SIGSTOP)
    os.kill(ranks_of(run)[1]["pid"], signal.SIGKILL)
    assert "The train job failed" in finish(launcher, 1)
    assert main(["status", str(run)]) == 1
    assert "ended with no error from opmix" in (status := capsys.readouterr().out) and "_1_log.out" in status

    # The newest checkpoint is damaged, and then the run is cancelled.
    newest = RunFolder(run).checkpoints()[-1]
    (newest / "optimiser-00001.safetensors").write_bytes(b"")
    launcher = launched_until(step_of(run) + 3)
    assert main(["cancel", str(run)]) == 0
    assert f"Warning: {newest.name} is damaged" in finish(launcher, 130)
    assert RunFolder(run).checkpoints()[-1] == RunFolder(run).checkpoint(step_of(run))

    assert "Resumed after step" in finish(start(command, tmp_path))
    assert (run / "metrics.json").read_text().count(f"{newest.name} is damaged") == 1
    assert distance(weights(run), weights(unbroken)) == 0
    ours, theirs = ([(r["step"], r["loss"]) for r in read_records(f / "train.jsonl")] for f in (run, unbroken))
    assert ours == theirs


@pytest.mark.slow
def test_sigkill_at_any_moment_changes_nothing(toys, unbroken, tmp_path):
    """Every step saves, so many of the kills land inside a checkpoint."""
    run = tmp_path / "run"
    moments = random.Random(0)
    command = toy_job(toys, run, *SETTINGS, *SPREAD)
    for step in (0, 1, *range(8, STEPS, 9), STEPS):
        launcher = start(command, tmp_path)
        wait_for(lambda step=step: step_of(run) >= step and (run / "config.yaml").exists())
        time.sleep(moments.uniform(0, 0.15))
        os.killpg(launcher.pid, signal.SIGKILL)
        finish(launcher, -signal.SIGKILL)
    finish(start(command, tmp_path))
    assert distance(weights(run), weights(unbroken)) == 0


@pytest.mark.slow
def test_a_hung_rank_ends_the_job_within_the_time_out(toys, tmp_path, capsys):
    command = toy_job(
        toys, tmp_path, "cluster=local", "train.steps=100000", "placement.space=2", "cluster.timeout_seconds=15"
    )
    launcher = start(command, tmp_path)
    wait_for(lambda: step_of(tmp_path) > 1)
    os.kill(ranks_of(tmp_path)[1]["pid"], signal.SIGSTOP)
    assert main(["launch", *command[2:]]) == 1
    assert "has jobs waiting or running" in capsys.readouterr().err
    assert "The train job failed" in finish(launcher, 1)
    wait_for(lambda: not any(map(find_process, ranks_of(tmp_path))), seconds=30)


def test_divergence_stops_the_run_with_its_cause(toys, tmp_path):
    output = finish(start(toy_job(toys, tmp_path, "cluster=local", "train.learning_rate=1e12"), tmp_path), 1)
    assert "Training diverged at step" in output and "Traceback" not in output
    assert not RunFolder(tmp_path).checkpoints()


@pytest.mark.slow
def test_torchrun_trains_the_same_model(toys, unbroken, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *loopback, *toy_job(toys, tmp_path, *SETTINGS, "placement.expert=2")[1:]]
    assert "Report:" in finish(start(command, tmp_path, fresh=True, env={"GLOO_SOCKET_IFNAME": "lo"}))
    assert distance(weights(tmp_path), weights(unbroken)) < 1e-5
    assert main(["status", str(tmp_path)]) == 0

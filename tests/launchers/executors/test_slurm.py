"""On the real Slurm that .ci/with-slurm starts. No other cluster is ever sent a job."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

import opmix
from framework.saving.log_records import read_records
from framework.saving.run_folder import RunFolder
from launchers.cli import main
from launchers.executors.status import is_active, run_status
from launchers.job.journal import Journal
from tests.support.data import ROOT
from tests.support.launching import MAIN_JOB, OPMIX, finish, start, step_of, toy_job, wait_for
from tests.support.reference import distance

CONFIGURATION = Path(os.environ.get("SLURM_CONF", os.devnull))
pytestmark = pytest.mark.skipif(
    not CONFIGURATION.is_file() or "ClusterName=opmix-test" not in CONFIGURATION.read_text(),
    reason="the test Slurm is not running: see .ci/with-slurm",
)


def submit(command, folder):
    """With a fresh Python, since the jobs of a warm one would run outside Slurm."""
    return start(command, folder, fresh=True)


def slurm(*command):
    return subprocess.check_output(command, text=True).strip()


def job_ids(run):
    return {stage: about["id"] for stage, about in Journal.latest(RunFolder(run)).read()["stages"].items()}


def states(run):
    return {status.stage: status.state for status in run_status(RunFolder(run))}


def wait_until_idle(run):
    wait_for(lambda: not is_active(RunFolder(run)) and not slurm("squeue", "--noheader"), pause=0.5)


def hurry_after_requeue(job):
    """Slurm holds a requeued job for two minutes."""
    wait_for(lambda: slurm("squeue", "--noheader", "--format=%T", f"--jobs={job}") == "PENDING", pause=0.2)
    time.sleep(2)  # a node refuses a job that starts in the second in which it was revoked there
    slurm("scontrol", "update", f"jobid={job}", "starttime=now")


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    slurm("scancel", "--me")
    wait_for(lambda: not slurm("squeue", "--noheader"), pause=0.5)


def test_the_chain_finishes_through_preemption_and_the_time_limits_warning(tmp_path, capsys):
    checkout, run = tmp_path / "checkout", tmp_path / """my run, "é" 'a' $HOME 5%x"""
    for package in ("launchers", "recipes", "framework", "data_tools"):
        shutil.copytree(ROOT / package, checkout / package)
    (tmp_path / "site.yaml").write_text("partition: debug\ntime: 0:20:00\narray_size: 2\n")
    settings = ["size=smoke", "data.only=[heat,spherical_shallow_water]", "train.steps=120", "placement.expert=2"]
    command = [
        MAIN_JOB[0],
        checkout / "launchers/slurm.py",
        MAIN_JOB[2],
        "cluster=site.yaml",
        f"run_dir={run}",
        *settings,
    ]
    assert "on Slurm" in finish(submit(command, tmp_path))
    assert states(run)["train"] == "waiting"
    (checkout / "framework/__init__.py").write_text("raise SystemExit('edited after submission')")
    train = job_ids(run)["train"]

    wait_for(lambda: step_of(run) >= 5)
    assert slurm("squeue", "--noheader", "--format=%N", f"--jobs={train}") == "n[1-2]"
    assert main(["status", str(run)]) == 0
    assert re.search(r"train +running .*step \d+/120.* left", capsys.readouterr().out)
    slurm("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    hurry_after_requeue(train)
    first_stop = step_of(run)
    assert RunFolder(run).checkpoints() == [RunFolder(run).checkpoint(first_stop)]

    wait_for(lambda: step_of(run) >= first_stop + 5)
    slurm("scancel", "--signal=USR2", train)
    hurry_after_requeue(train)
    second_stop = step_of(run)

    wait_until_idle(run)
    assert states(run) == dict.fromkeys(["generate", "train", "evaluate", "report"], "done")
    resumed = re.findall(r"Resumed after step (\d+)", Journal.latest(RunFolder(run)).messages.read_text())
    assert resumed == [str(first_stop), str(second_stop)]
    assert [record["step"] for record in read_records(run / "train.jsonl")] == list(range(1, 121))
    assert [list(splits) for splits in json.loads((run / "metrics.json").read_text())["families"].values()] == [
        ["id", "ood"]
    ] * 2

    finish(start([*MAIN_JOB, "cluster=local", "run_dir=unbroken", *settings], tmp_path))
    assert distance(*(opmix.load(folder).state_dict() for folder in (run, tmp_path / "unbroken"))) == 0


def test_with_no_site_file_each_stage_of_the_main_job_lands_in_its_partition(tmp_path):
    finish(submit([*MAIN_JOB, "size=smoke", "data.only=[heat]", "run_dir=out"], tmp_path))
    queue = slurm("squeue", "--noheader", "--format=%j %P").splitlines()
    assert set(queue) == {"opmix-generate debug", "opmix-train gpu", "opmix-evaluate gpu", "opmix-report debug"}
    wait_until_idle(tmp_path / "out")
    assert set(states(tmp_path / "out").values()) == {"done"}
    assert "this job runs on the CPU" in Journal.latest(RunFolder(tmp_path / "out")).messages.read_text()


@pytest.mark.slow
def test_the_doctors_job_is_preempted_and_resumes_on_two_nodes(tmp_path):
    doctor = submit([*OPMIX, "doctor", "--full", "cluster.partition=debug"], tmp_path)
    wait_for(lambda: list(tmp_path.glob("runs/*/preempted/checkpoints/step*")))
    hurry_after_requeue(slurm("squeue", "--noheader", "--format=%i"))
    output = finish(doctor)
    assert "on 2 node(s)" in output and "right on 2 ranks" in output and "within 0 of an unbroken run's" in output


@pytest.mark.slow
def test_a_real_time_limit_saves_and_requeues(toys, tmp_path):
    limit = ["cluster.time=2", "cluster.warning_seconds=30"]
    finish(submit(toy_job(toys, tmp_path, "train.steps=1000000", "train.checkpoint_every=1000000", *limit), tmp_path))
    wait_for(lambda: step_of(tmp_path) > 1)
    hurry_after_requeue(job_ids(tmp_path)["train"])
    stop = step_of(tmp_path)
    wait_for(lambda: step_of(tmp_path) > stop)
    assert f"Resumed after step {stop}." in Journal.latest(RunFolder(tmp_path)).messages.read_text()


def test_a_failed_stage_leaves_nothing_pending_and_shows_its_error(toys, tmp_path, capsys):
    finish(submit(toy_job(toys, tmp_path, "train.learning_rate=1e12", "placement.data=2"), tmp_path))
    wait_until_idle(tmp_path)
    assert states(tmp_path) == {"train": "failed", "evaluate": "not run", "report": "not run"}
    assert main(["status", str(tmp_path)]) == 1
    output = capsys.readouterr().out
    assert "Training diverged" in output and "Training diverged" in Path(re.search(r"log: (.*)", output)[1]).read_text()


@pytest.mark.slow
def test_a_killed_rank_ends_the_job_and_is_not_taken_for_preemption(toys, tmp_path):
    finish(submit(toy_job(toys, tmp_path, "train.steps=100000", "placement.space=2"), tmp_path))
    wait_for(lambda: step_of(tmp_path) > 1)
    os.kill(Journal.latest(RunFolder(tmp_path)).marks("train")[-1]["process"]["pid"], signal.SIGKILL)
    wait_until_idle(tmp_path)
    assert states(tmp_path) == {"train": "failed", "evaluate": "not run", "report": "not run"}


@pytest.mark.slow
def test_cancel_saves_the_step_and_does_not_requeue(toys, tmp_path):
    finish(submit(toy_job(toys, tmp_path, "train.steps=100000"), tmp_path))
    wait_for(lambda: step_of(tmp_path) > 1)
    assert main(["cancel", str(tmp_path)]) == 0
    wait_until_idle(tmp_path)
    assert set(states(tmp_path).values()) == {"cancelled"}
    assert RunFolder(tmp_path).checkpoints()[-1] == RunFolder(tmp_path).checkpoint(step_of(tmp_path))


@pytest.mark.slow
def test_a_study_is_one_array_in_which_a_warned_task_alone_is_requeued(tmp_path):
    (tmp_path / "two.yaml").write_text("vary: {steps: {few: train.steps=2, many: train.steps=300}}")
    settings = ["recipe=pendulum", "size=smoke", "seeds=0", "run_dir=out"]
    finish(submit([*MAIN_JOB[:2], "study=two.yaml", *settings], tmp_path))
    few, many = (tmp_path / f"out/runs/{label}/seed=0" for label in ("few", "many"))
    journal = Journal.latest(RunFolder(tmp_path / "out"))
    array = job_ids(tmp_path / "out")["train"]
    wait_for(lambda: step_of(many) > 2)
    (mark,) = (mark for mark in journal.marks("train") if mark["task"] == 1)
    os.kill(mark["process"]["pid"], signal.SIGUSR2)
    hurry_after_requeue(f"{array}_1")
    wait_until_idle(tmp_path / "out")
    messages = journal.messages.read_text()
    assert messages.count("Resumed after") == 1 and messages.count(str(few / "report.html")) == 1
    assert step_of(many) == 300 and "many" in (tmp_path / "out/table.md").read_text()


@pytest.mark.slow
def test_a_sweep_shares_one_dataset(tmp_path):
    sweep = [
        "--multirun",
        "seed=0,1",
        "size=smoke",
        "data.only=[heat]",
        "train.steps=2",
        "cluster.array_size=1",
        "run_dir=out",
    ]
    finish(submit([*MAIN_JOB, *sweep], tmp_path))
    runs = [tmp_path / "out" / f"seed={seed}" for seed in (0, 1)]
    wait_until_idle(runs[1])
    assert ["Generated" in Journal.latest(RunFolder(run)).messages.read_text() for run in runs] == [True, False]
    first, second = (json.loads((run / "metrics.json").read_text())["families"]["heat"]["id"] for run in runs)
    assert first["persistence_vrmse"] == second["persistence_vrmse"] and first["vrmse"] != second["vrmse"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("cluster.partition=debgu", "Did you mean debug?"),
        ("placement.data=3", "Use placement.data=2 placement.expert=1"),
        ("placement.data=3 cluster.ranks_per_node=3 cluster.partition=debug", "refused the train job, so none is"),
    ],
)
def test_what_the_cluster_cannot_run_leaves_no_job(tmp_path, override, message):
    assert message in finish(start([*MAIN_JOB, "size=smoke", *override.split()], tmp_path), 1)
    wait_for(lambda: not slurm("squeue", "--noheader"), seconds=60, pause=0.5)


@pytest.mark.slow
def test_the_candidates_of_auto_are_the_tasks_of_an_array(toys, tmp_path):
    run = tmp_path / "run"
    inputs = [f"dataset={toys / 'torus'}", f"checkpoint={toys / 'pretrained'}", f"run_dir={run}"]
    finish(submit([*OPMIX, "launch", "recipe=auto", "size=smoke", "evaluate.max_steps=1", *inputs], tmp_path))
    wait_until_idle(run)
    assert set(states(run).values()) == {"done"}
    assert Journal.latest(RunFolder(run)).read()["stages"]["train"]["tasks"] == 4
    assert all(row["rounds"] for row in json.loads((run / "metrics.json").read_text())["candidates"])
    assert opmix.load(run).families

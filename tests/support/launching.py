"""Run opmix as a user does, in a process of its own."""

import os
import subprocess
import sys
import time

from framework.saving.log_records import last_record
from tests.support.data import ROOT
from tests.support.warm import warm_python

MAIN_JOB = [sys.executable, str(ROOT / "launchers" / "slurm.py"), "recipe=imooe_multi_pde"]
OPMIX = [sys.executable, "-c", "import sys, launchers.cli; sys.exit(launchers.cli.main())"]
SMALL_STUDY = "settings: [recipe=imooe_multi_pde, 'data.only=[heat]']\nvary: {model: {plain: []}}\nseeds: [0]\n"
BRIEF_SCORING = ["evaluate.splits=[id]", "evaluate.max_steps=1"]  # for a launch whose scores are not the point
ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": ""}


def toy_job(toys, run, *overrides):
    """The main job on two toy datasets alone, with no generation to wait for."""
    extra = f"data.extra=['{toys / 'torus'}','{toys / 'globe'}']"
    return [*MAIN_JOB, "size=smoke", "data.only=[]", extra, f"run_dir={run}", *BRIEF_SCORING, *overrides]


def start(command, cwd, fresh=False, **options):
    """Start a command as a group of processes. Its Python is the warm one, unless it is to be `fresh` or has a GPU."""
    environment = os.environ | ENVIRONMENT | options.pop("env", {})
    if not (fresh or environment["CUDA_VISIBLE_DEVICES"]):
        command = [warm_python() if word == sys.executable else word for word in command]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=environment, process_group=0, **pipes, **options)


def finish(process, status=0, seconds=600):
    try:
        output = process.communicate(timeout=seconds)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_for(condition, seconds=300, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


def step_of(run):
    return (last_record(run / "train.jsonl") or {"step": 0})["step"]


def refusal(process, status=1):
    """The last message of a command that must fail, and with no traceback."""
    output = finish(process, status)
    assert "Traceback" not in output and output.count("opmix: ") == 1, output
    return output.partition("opmix: ")[2]

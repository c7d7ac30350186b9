"""One launch at a time works in a folder, even where locks hold only within a node."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from framework.placement.settings import Placement
from launchers.config.composition import compose
from launchers.config.site import Site
from launchers.executors.executor import start_journal
from launchers.job import journal as journals
from launchers.job import scheduler
from launchers.job.journal import Journal
from launchers.plan.plan import Hardware, Plan, Stage, job_on
from opmix import OpmixError


class VoidLock(contextlib.nullcontext):
    def __init__(self, path, timeout=None):
        super().__init__()

    def acquire(self):
        pass


def test_of_many_launches_one_gets_the_folder_and_is_seen_to_live(tmp_path, monkeypatch):
    monkeypatch.setattr(journals, "FileLock", VoidLock)
    journal = Journal(tmp_path / "launch-0001")
    with ThreadPoolExecutor(8) as launches:
        claims = list(launches.map(lambda number: journal.claim({"number": number}), range(8)))
    assert claims.count(True) == 1 and journal.read() == {"number": claims.index(True)}
    assert journal.is_held()


@pytest.mark.parametrize("order", [1, -1], ids=["the study first", "the run first"])
def test_a_study_and_a_launch_into_one_of_its_runs_exclude_each_other(tmp_path, order):
    def plan(folder, **more):
        return Plan(compose(["recipe=pendulum", "cluster=local", f"run_dir={folder}"]), [], **more)

    jobs = [job_on(Hardware(1, 0, 1), Stage("train"), Site(), Placement())]
    run = tmp_path / "runs/plain/seed=0"
    first, second = [plan(tmp_path, inner_runs=[str(run)]), plan(run)][::order]
    start_journal(first, jobs, "local")
    with pytest.raises(OpmixError, match="has jobs waiting or running"):
        start_journal(second, jobs, "local")
    start_journal(plan(tmp_path / "runs/not of the study"), jobs, "local")


def test_squeue_is_asked_only_for_the_jobs_of_the_runs_owner(tmp_path, monkeypatch):
    (tmp_path / "squeue").write_text('#!/bin/sh\ncase "$*" in *--user=1234*) echo "7|RUNNING|None|mine";; esac')
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert scheduler.queued("mine", 1234) == {"7": [("RUNNING", "None")]}

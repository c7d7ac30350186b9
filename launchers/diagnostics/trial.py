"""The work of the doctor's job: the checks, and a short training run that is preempted and resumes."""

import itertools
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from data_tools.files import read_json, write_json
from framework.inference.loading import load
from framework.placement.device_mesh import DeviceMesh
from launchers.diagnostics.findings import Finding
from launchers.diagnostics.in_job import checks_in_job
from launchers.job.stages import ArrayTask, StageRunner

PREEMPTION = "preemption"
_SECONDS_FOR_A_SIGNAL = 60
_STOPPED_STEP = 2
_AGREEMENT = 1e-4  # a GPU does not repeat its sums bit for bit


def findings_in(run_dir: str) -> list[Finding]:
    """What the job has found so far."""
    path = Path(run_dir, "findings.json")
    return [Finding(*entry) for entry in read_json(path)] if path.exists() else []


@dataclass(frozen=True, kw_only=True)
class TrialRunner(StageRunner):
    """Runs the doctor's one job, in the place of a train stage."""

    was_given_gpus: bool

    def train(self, task: ArrayTask, ranks: DeviceMesh, must_stop: Callable[[], bool]) -> bool:
        """The first time, check and train until Slurm's warning comes. The second time, resume and compare."""
        run_dir = Path(self.recipe.run_dir)
        unbroken, preempted = (
            StageRunner(replace(self.recipe, run_dir=str(run_dir / name)), self.recipe.datasets())
            for name in ("unbroken", "preempted")
        )
        if ranks.world.all_gather_object(bool(preempted.recipe.run.checkpoints()))[0]:
            preempted.train(task, ranks, lambda: False)
            self._note(ranks, _compared(unbroken.recipe.run.model, preempted.recipe.run.model))
            return True
        if ranks.is_main:
            self.generate(ArrayTask(), "cpu", lambda: False)
        ranks.world.barrier()
        unbroken.train(task, ranks, lambda: False)
        for check in checks_in_job(ranks, self.was_given_gpus, load(unbroken.recipe.run.model), run_dir):
            self._note(ranks, check.run())
        steps = itertools.count(1)
        if not preempted.train(task, ranks, lambda: next(steps) == _STOPPED_STEP and _preempt(ranks, must_stop)):
            return False
        self._note(ranks, Finding(PREEMPTION, "SIGUSR2 did not arrive.", "A container or a wrapper must hand it on."))
        return True

    def _note(self, ranks: DeviceMesh, finding: Finding) -> None:
        if ranks.is_main:
            earlier = [other for other in findings_in(self.recipe.run_dir) if other.name != finding.name]
            write_json(Path(self.recipe.run_dir, "findings.json"), [*earlier, finding])


def _preempt(ranks: DeviceMesh, must_stop: Callable[[], bool]) -> bool:
    """Send this job the signal that comes before a time limit, through Slurm if possible. Returns whether it came."""
    if not (os.environ.get("SUBMITIT_EXECUTOR") == "slurm" and shutil.which("scancel")):
        os.kill(os.getpid(), signal.SIGUSR2)
    elif ranks.is_main:
        subprocess.run(["scancel", "--signal=USR2", os.environ["SLURM_JOB_ID"]], timeout=_SECONDS_FOR_A_SIGNAL)
    deadline = time.monotonic() + _SECONDS_FOR_A_SIGNAL
    while not must_stop() and time.monotonic() < deadline:
        time.sleep(0.1)
    return must_stop()


def _compared(unbroken: Path, resumed: Path) -> Finding:
    expected, found = (load(folder).state_dict() for folder in (unbroken, resumed))
    distance = max(float((found[name] - weight).abs().max()) for name, weight in expected.items())
    told = f"it saved on the signal and resumed; its weights are within {distance:.1g} of an unbroken run's"
    return Finding(PREEMPTION, told, "" if distance < _AGREEMENT else "That is too far. Report this.")

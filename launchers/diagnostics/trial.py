"""The doctor's job: checks that all its ranks make together, and a short training run that is preempted and resumes."""

import copy
import itertools
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.files import flush_to_disk, read_json, write_json
from data_tools.memory import size_text
from framework.inference.loading import load
from framework.models.model import Model
from framework.models.problem import Problem
from framework.placement.device_mesh import DeviceMesh
from launchers.diagnostics.checks import Check, Outcome
from launchers.job.devices import gpu_problem, listed_gpus
from launchers.job.stages import ArrayTask, StageRunner

PREEMPTION = "preemption"
_SECONDS_FOR_A_SIGNAL = 60
_STOPPED_STEP = 2
_AGREEMENT_OF_RUNS = 1e-4  # a GPU does not repeat its sums bit for bit
_AGREEMENT = 1e-3  # of float32 with float64, relative
_BYTES = 64 * 2**20  # to send, and to write
_ROUNDS = 3


def outcomes_in(run_dir: str) -> list[Outcome]:
    """What the job has found so far."""
    path = Path(run_dir, "checks.json")
    return [Outcome(*entry) for entry in read_json(path)] if path.exists() else []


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
        for check in _checks_in_job(ranks, self.was_given_gpus, load(unbroken.recipe.run.model), run_dir):
            self._note(ranks, check.run())
        steps = itertools.count(1)
        if not preempted.train(task, ranks, lambda: next(steps) == _STOPPED_STEP and _preempt(ranks, must_stop)):
            return False
        self._note(ranks, Outcome(PREEMPTION, "SIGUSR2 did not arrive.", "A container or a wrapper must hand it on."))
        return True

    def _note(self, ranks: DeviceMesh, outcome: Outcome) -> None:
        if ranks.is_main:
            earlier = [other for other in outcomes_in(self.recipe.run_dir) if other.name != outcome.name]
            write_json(Path(self.recipe.run_dir, "checks.json"), [*earlier, outcome])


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


def _compared(unbroken: Path, resumed: Path) -> Outcome:
    expected, found = (load(folder).state_dict() for folder in (unbroken, resumed))
    distance = max(float((found[name] - weight).abs().max()) for name, weight in expected.items())
    told = f"it saved on the signal and resumed; its weights are within {distance:.1g} of an unbroken run's"
    return Outcome(PREEMPTION, told, "" if distance < _AGREEMENT_OF_RUNS else "That is too far. Report this.")


def _checks_in_job(ranks: DeviceMesh, was_given_gpus: bool, model: Model, folder: Path) -> list[Check]:
    """The checks, each of which raises on all ranks or on none. `model` is a small one on the CPU."""
    return [
        Check("job's devices", partial(_devices, ranks, was_given_gpus), "Then run this again."),
        Check("results", partial(_results, ranks, model), "Try another build of torch, and report this."),
        Check("collectives", partial(_collectives, ranks), "Set NCCL_DEBUG=INFO in cluster.setup, and ask the staff."),
        Check("file system", partial(_file_system, ranks, folder), "Give a run_dir that all nodes share."),
    ]


def _devices(ranks: DeviceMesh, was_given_gpus: bool) -> str:
    device = "CPU"
    if ranks.device.type == "cuda":
        memory = torch.cuda.get_device_properties(ranks.device).total_memory
        driver = "".join(f", driver {gpu.driver}" for gpu in listed_gpus()[:1])
        device = f"{torch.cuda.get_device_name(ranks.device)} ({size_text(memory)}{driver}, CUDA {torch.version.cuda})"
    problem = gpu_problem() if was_given_gpus else None
    answers = ranks.world.all_gather_object((f"{device} on {socket.gethostname()}", problem))
    if problems := [problem for _, problem in answers if problem]:
        raise OpmixError(f"The job was given GPUs, but {problems[0]}")
    return "; ".join(place for place, _ in answers)


def _results(ranks: DeviceMesh, model: Model) -> str:
    expected = _forecasts_and_gradients(copy.deepcopy(model).double())
    found = _forecasts_and_gradients(copy.deepcopy(model).to(ranks.device))
    errors = [float((ours.cpu() - truth).norm() / truth.norm()) for ours, truth in zip(found, expected, strict=True)]
    errors = [error for some in ranks.world.all_gather_object(errors) for error in some]
    if not all(error < _AGREEMENT for error in errors):
        raise OpmixError(f"Forecasts and gradients differ from the CPU's in float64, by {errors}.")
    return f"forecasts and gradients are within {max(errors):.1g} of the CPU's in float64"


def _forecasts_and_gradients(model: Model) -> list[Tensor]:
    """Each family's forecast and gradient on random inputs. The weights get noise first, since some start at zero."""
    random = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(random(weight.shape).to(weight), alpha=0.05)
    results = []
    for view in model.views:
        frames = random(view.window, *view.domain.shape, 2, len(view.description.fields)).to(view.increment)
        params = frames.new_ones(2, len(view.description.parameters))
        forecast = model(Problem(view, view.domain, frames, params, frames[0, ..., :0], frames[..., :0]), 2).frames
        gradients = torch.autograd.grad(forecast.square().mean(), list(model.parameters()), allow_unused=True)
        results += [
            (forecast - frames[-1]).detach(),
            torch.cat([one.flatten() for one in gradients if one is not None]),
        ]
    return results


def _collectives(ranks: DeviceMesh) -> str:
    world = ranks.world
    if world.size == 1:
        return "there is one rank, so none was tried"
    numbers = torch.arange(world.size, dtype=torch.float32, device=ranks.device)
    ones = [1] * world.size
    is_right = [
        world.all_reduce(numbers, "doctor").equal(world.size * numbers),
        world.all_gather(world.local_shard(numbers, ones), ones, "doctor").equal(numbers),
        float(world.reduce_scatter(numbers, ones, "doctor")) == world.size * world.rank,
    ]
    if not all(world.all_gather_object(all(is_right))):
        raise OpmixError("An all-reduce, an all-gather or a reduce-scatter gave a wrong result.")
    values = numbers.new_ones(_BYTES // 4)
    seconds = []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        float(world.all_reduce(values, "doctor")[0])
        seconds.append(time.perf_counter() - start)
    rate = 2 * (world.size - 1) / world.size * _BYTES / min(seconds)
    return f"right on {world.size} ranks, with {torch.distributed.get_backend()} at {size_text(rate)}/s a rank"


def _file_system(ranks: DeviceMesh, folder: Path) -> str:
    world = ranks.world
    own, neighbours = (folder / f"probe-{rank % world.size}" for rank in (world.rank, world.rank + 1))
    content = os.urandom(_BYTES)
    start = time.perf_counter()
    own.write_bytes(content)
    flush_to_disk(own)
    rate = _BYTES / (time.perf_counter() - start)
    ends = world.all_gather_object(content[-64:])
    is_seen = neighbours in folder.iterdir() and neighbours.read_bytes()[-64:] == ends[(world.rank + 1) % world.size]
    answers = world.all_gather_object(is_seen)
    own.unlink()
    if not all(answers):
        raise OpmixError(f"What one rank wrote in {folder} did not reach another.")
    lock = FileLock(folder / "probe.lock")
    try:
        has_lock = bool(lock.acquire(blocking=False))
    except Timeout:
        has_lock = False
    holders = sum(world.all_gather_object(has_lock))
    lock.release()
    locks = "locks hold between the ranks" if holders == 1 else "locks hold only within a node, which is enough"
    return f"shared; one rank writes {size_text(rate)}/s; {locks}"

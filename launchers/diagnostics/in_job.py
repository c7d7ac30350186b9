"""The checks that all the ranks of a job make together. A check raises on every rank or on none."""

import copy
import os
import socket
import time
from functools import partial
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.files import flush_to_disk
from data_tools.memory import size_text
from framework.models.model import Model
from framework.models.problem import Problem
from framework.placement.device_mesh import DeviceMesh
from launchers.diagnostics.findings import Check
from launchers.job.devices import gpu_problem, listed_gpus

_AGREEMENT = 1e-3  # of float32 with float64, relative
_BYTES = 64 * 2**20  # to send, and to write
_ROUNDS = 3


def checks_in_job(ranks: DeviceMesh, was_given_gpus: bool, model: Model, folder: Path) -> list[Check]:
    """The checks, in order. `model` is a small one on the CPU, and `folder` is on the file system of the runs."""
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

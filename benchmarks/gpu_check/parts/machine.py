"""What the figures were taken on."""

import os
import platform
from importlib import metadata
from importlib.util import find_spec

import torch

from benchmarks.gpu_check.table import FAILED, OK
from benchmarks.gpu_check.turn import Turn
from framework.kernels.operators import DEFINITIONS, has_triton
from launchers.job.devices import device_of, listed_gpus


def device_for(turn: Turn) -> torch.device:
    """The device of a part. If torch cannot use the GPU, the error says why."""
    return device_of(0, on_gpus=not turn.is_rehearsal)


def describe(turn: Turn) -> None:
    """Report the versions and the device."""
    versions = [f"Python {platform.python_version()}", f"torch {torch.__version__}"]
    versions += [f"{name} {metadata.version(name)}" for name in ("triton", "deepspeed") if find_spec(name)]
    turn.report("versions", ", ".join(versions))
    processor = f"{os.cpu_count()} {platform.machine()} CPUs"
    if (device := device_for(turn)).type == "cpu":
        turn.report("device", f"{processor} and no GPU: every figure is of a rehearsal at tiny sizes")
        return
    driver = "".join(f", driver {gpu.driver}" for gpu in listed_gpus()[:1])
    turn.report("device", f"{torch.cuda.get_device_name(device)}{driver}, {processor}")
    turn.report("Triton starts", "", result=OK if has_triton(device) else FAILED)


def report_kernels(turn: Turn) -> None:
    """Report how the Triton kernels that this process has called did against torch. A faulty one is stood in for."""
    trials = [(str(name), fault) for name, one in DEFINITIONS.items() for fault in one.proven.faults.values()]
    if faults := [f"{name} {fault}" for name, fault in trials if fault]:
        turn.report("Triton's kernels", f"{len(faults)} of {len(trials)} trials failed: {faults[0]}", result=FAILED)
    elif trials:
        turn.report("Triton's kernels", f"agreed with torch in {len(trials)} trials", result=OK)

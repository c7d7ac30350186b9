"""Choose a rank's device, and say what to install when torch cannot use the GPU that is there."""

import logging
import os
import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

import torch

from data_tools.errors import OpmixError
from data_tools.libraries import reinstall_command
from data_tools.notices import Notice

logger = logging.getLogger(__name__)
_OLDEST_DRIVERS = {13: 580, 12: 525}  # by CUDA's major version
_OLDEST_IN_CUDA_13 = 7.5  # compute capability; a V100 has 7.0
_NEWEST_IN_CUDA_12_6 = 9.0
_DEFAULT_BUILD = reinstall_command("torch")
_OLDER_BUILD = f"{_DEFAULT_BUILD} --index-url https://download.pytorch.org/whl/cu126"


class Gpu(NamedTuple):
    """A GPU, as its driver describes it."""

    name: str
    driver: int  # the major version
    capability: float


def device_of(local_rank: int, on_gpus: bool, may_use_cpu: bool = False) -> torch.device:
    """Choose the device of a rank, and make it the current one. With `may_use_cpu`, a useless GPU only warns."""
    if not on_gpus:
        return torch.device("cpu")
    if problem := gpu_problem():
        if not may_use_cpu:
            raise OpmixError(f"This job was given GPUs, but {problem} To use CPUs, give cluster.gpus_per_node=0.")
        logger.warning(Notice.warning("device", f"this job runs on the CPU. It was given GPUs, but {problem}"))
        return torch.device("cpu")
    # Some clusters show each rank only its own GPU.
    device = torch.device("cuda", local_rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def gpu_problem() -> str | None:
    """Why torch cannot use a GPU here, and what to install; or None if it can."""
    if torch.cuda.is_available() and _has_code_for(torch.cuda.get_device_capability(), torch.cuda.get_arch_list()):
        return None
    gpus = listed_gpus()
    return mismatch(gpus[0], torch.version.cuda) if gpus else "torch finds none, and nvidia-smi lists none."


def listed_gpus() -> list[Gpu]:
    """The GPUs that the driver offers this process."""
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    command = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(command, capture_output=True, text=True, timeout=60)
    rows = [line.rsplit(", ", 2) for line in answer.stdout.splitlines() if not answer.returncode]
    return [Gpu(name, int(driver.partition(".")[0]), float(capability)) for name, driver, capability in rows]


def mismatch(gpu: Gpu, cuda: str | None) -> str:
    """Why a torch that is built for this CUDA cannot use a GPU, and the command that installs one that can."""
    major = int(cuda.partition(".")[0]) if cuda else 0
    lacks_code = gpu.capability < _OLDEST_IN_CUDA_13 if major >= 13 else gpu.capability > _NEWEST_IN_CUDA_12_6
    if not cuda:
        cause = "this torch is a build for CPUs."
    elif gpu.driver < _OLDEST_DRIVERS.get(major, 0):
        cause = f"this torch is built for CUDA {cuda}, which needs driver {_OLDEST_DRIVERS[major]}, not {gpu.driver}."
    elif lacks_code:
        cause = f"this torch is built for CUDA {cuda}, and has no code for the {gpu.name}."
    else:
        return f"torch cannot start CUDA on the {gpu.name}. Unload any cuda module, and see that nvidia-smi works."
    if gpu.driver >= _OLDEST_DRIVERS[13] and gpu.capability >= _OLDEST_IN_CUDA_13:
        return f"{cause} Install the default build: `{_DEFAULT_BUILD}`."
    if gpu.driver >= _OLDEST_DRIVERS[12] and gpu.capability <= _NEWEST_IN_CUDA_12_6:
        return f"{cause} Install the build for CUDA 12.6: `{_OLDER_BUILD}`."
    return f"{cause} No build that opmix supports fits driver {gpu.driver}, so ask for a newer driver."


def _has_code_for(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Whether a build for architectures such as sm_80 can run on a GPU. Other makers' GPUs are let pass."""
    own = 10 * capability[0] + capability[1]
    built = [(kind, int(rest.rstrip("af"))) for kind, _, rest in (one.partition("_") for one in architectures) if rest]
    return not built or any(
        number <= own and (kind == "compute" or number // 10 == own // 10) for kind, number in built
    )

"""A check and its outcome, and the checks of the machine that the command is given on."""

import contextlib
import fcntl
import io
import shutil
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from data_tools.errors import OpmixError
from data_tools.libraries import missing_readers, reinstall_command
from data_tools.memory import size_text
from launchers.job import scheduler
from launchers.job.messages import describe


class Outcome(NamedTuple):
    """What a check found: one line of the report."""

    name: str
    found: str
    remedy: str = ""  # only if it failed

    def __str__(self) -> str:
        line = f"{'PROBLEM' if self.remedy else 'ok':<9}{self.name:<17}{self.found}"
        return f"{line}\n{'':26}{self.remedy}" if self.remedy else line


class Check(NamedTuple):
    """One thing to try, and what to do if it fails."""

    name: str
    attempt: Callable[[], str]  # says what it found, or raises
    remedy: str

    def run(self) -> Outcome:
        """Try it."""
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                return Outcome(self.name, self.attempt())
        except Exception as error:
            return Outcome(self.name, describe(error).splitlines()[0], self.remedy)


def run_checks() -> bool:
    """Print the outcome of each check. Returns True if nothing stands in the way of a launch."""
    outcomes = []
    for check in CHECKS:
        outcomes.append(check.run())
        print(outcomes[-1], flush=True)
    return not any(outcome.remedy for outcome in outcomes)


def _torch() -> str:
    import torch

    torch.fft.rfft(torch.ones(4, 4) @ torch.ones(4, 4))
    return f"{torch.__version__}, with {torch.get_num_threads()} thread(s)"


def _devices() -> str:
    import torch

    from launchers.job.devices import gpu_problem, listed_gpus

    if not (torch.cuda.is_available() or listed_gpus()):
        return "no GPU, so local runs use the CPU. On a cluster, `opmix doctor --full` checks a GPU job."
    if problem := gpu_problem():
        raise OpmixError(f"nvidia-smi lists a GPU, but {problem}")
    for number in range(torch.cuda.device_count()):
        float(torch.ones(4, device=f"cuda:{number}").sum())
    return ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))


def _deepspeed() -> str:
    import torch

    from framework.training.engine.deepspeed_setup import as_mpu, deepspeed_for
    from launchers.job.devices import device_of
    from launchers.job.rendezvous import join_alone

    device = device_of(0, torch.cuda.is_available())
    model = torch.nn.Linear(2, 2)
    ranks = join_alone(device)
    engine = deepspeed_for(ranks).initialize(
        model=model.to(device),
        optimizer=torch.optim.AdamW(model.parameters()),
        mpu=as_mpu(ranks),
        config={"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 1}},
        dist_init_required=False,
    )[0]
    engine.backward(engine(torch.ones(1, 2, device=device)).sum())
    engine.step()
    torch.distributed.destroy_process_group()
    return f"{metadata.version('deepspeed')}, which took a step under ZeRO-1"


def _readers() -> str:
    if missing := missing_readers():
        return f"no {', '.join(missing)}. Training needs none, and a file that needs one says so."
    return "all are installed"


def _compiler() -> str:
    from framework.kernels.calling import build

    if build("legendre", WIDTH=32):
        return "the fused kernels build"
    return "none that works. All runs without one, but with gcc a CPU is faster."


def _slurm() -> str:
    if not shutil.which("sbatch"):
        return "no sbatch on the PATH, so launches run on this machine"
    if missing := [name for name in ("srun", "squeue", "scancel", "scontrol", "sinfo") if not shutil.which(name)]:
        raise OpmixError(f"sbatch is on the PATH, but {', '.join(missing)} is not.")
    partitions = scheduler.partitions()
    with_gpus = ", ".join(f"{partition.name} ({partition.gpus})" for partition in partitions if partition.gpus)
    return f"{len(partitions)} partition(s); " + (f"GPUs in {with_gpus}" if with_gpus else "none has GPUs")


def _folder() -> str:
    with tempfile.TemporaryFile(dir=".") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
    return f"{Path.cwd()} takes files and locks, and has {size_text(shutil.disk_usage('.').free)} free"


CHECKS = (
    Check("torch", _torch, f"Install it again: {reinstall_command('torch')}"),
    Check("devices", _devices, "Until then, give cluster.gpus_per_node=0."),
    Check("DeepSpeed", _deepspeed, f"Install it again, after torch: {reinstall_command('deepspeed')}"),
    Check("file readers", _readers, "In opmix's folder, run: pip install ."),
    Check("compiler", _compiler, "Set OPMIX_CC to a working gcc, or to nothing."),
    Check("Slurm", _slurm, "Load the cluster's Slurm module, or ask its staff. cluster=local runs without it."),
    Check("this folder", _folder, "Give run_dir= and data_dir= on a file system that you can write, with file locks."),
)

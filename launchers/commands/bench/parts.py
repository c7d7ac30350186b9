"""Run the chosen parts, and print each as a Markdown table."""

import gc
import platform
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import torch

from data_tools.errors import OpmixError, require_choice
from data_tools.libraries import pinned
from framework.bases.precision import allow_tf32
from launchers.commands.bench import graphs, loader, main_job, mixtures, operators
from launchers.commands.bench.measuring import Bench
from launchers.job.tuning import keep_freed_memory

PARTS = {
    "fno": operators.fno,
    "graphs": graphs.graphs,
    "sfno": operators.sfno,
    "inference": operators.inference,
    "mixture": mixtures.mixture,
    "shared": mixtures.shared,
    "main-job": main_job.main_job,
    "loader": loader.loader,
    "transforms": operators.transforms,
    "growth": mixtures.growth,
}
_NEURALOPERATOR = ("neuralop", "neuraloperator", "peers")  # a module, its name for the user, and the extra that has it
_PEERS = {
    "fno": _NEURALOPERATOR,
    "graphs": _NEURALOPERATOR,
    "sfno": ("torch_harmonics", "torch-harmonics, which has wheels for x86-64 Linux alone", "harmonics"),
    "inference": _NEURALOPERATOR,
    "loader": ("the_well", "The Well's loader", "peers"),
}


def run_parts(
    parts: Sequence[str], device: str | None, threads: int | None, rounds: int, quick: bool, tf32: bool
) -> None:
    """Print the machine, and then the table of each of `parts`, or of all."""
    for part in parts:
        require_choice("part", part, PARTS)
    if rounds < 1 or (threads is not None and threads < 1):
        raise OpmixError("--rounds and --threads must be 1 or more.")
    if device == "cuda" and not torch.cuda.is_available():
        raise OpmixError("--device cuda: torch finds no GPU.")
    is_gpu = device != "cpu" and torch.cuda.is_available()
    torch.set_num_threads(threads or torch.get_num_threads())
    allow_tf32(tf32)
    allocator = "freed memory is kept" if keep_freed_memory() else "the allocator is left as it is"
    bench = Bench(torch.device("cuda", 0) if is_gpu else torch.device("cpu"), rounds, quick)
    print(
        f"{torch.cuda.get_device_name(0) if is_gpu else _processor()}, {torch.get_num_threads()} thread(s), torch "
        f"{torch.__version__}, {'TF32' if tf32 else 'float32'}; {allocator}. "
        f"GEMM peak: {bench.gemm_peak / 1e9:,.0f} GFLOP/s.\n"
        "A step is forward, backward and AdamW. Ratios are medians, with quartiles. MB is the peak of all tensors."
    )
    for part in parts or PARTS:
        print(f"\n## {part}\n", flush=True)
        torch.manual_seed(0)
        if part in _PEERS and not find_spec(_PEERS[part][0]):
            _, name, extra = _PEERS[part]
            print(f"This needs {name}. In opmix's folder, run: pip install '.[{extra}]' {pinned('torch')}")
            continue
        for line in PARTS[part](bench):
            print(line, flush=True)
        gc.collect()


def _processor() -> str:
    facts = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else None
    return named[1] if named else platform.machine()

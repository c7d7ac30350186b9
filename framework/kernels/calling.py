"""Compile a kernel in C at first use, hand it tensors, and tell when it may stand in for torch's operations."""

import ctypes
import functools
import hashlib
import logging
import os
import platform
import re
import shlex
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from data_tools.files import cache_folder

logger = logging.getLogger(__name__)
_FOLDER = Path(__file__).parent
# GCC's OpenMP runtime is the one that torch has loaded, so the kernels run on torch's own threads.
_FLAGS = ("-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fopenmp", "-fPIC", "-shared")
_TIMEOUT = 120  # seconds
NARROWEST_VECTOR = 4  # floats: a kernel's rows are a multiple of it
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
# These hold for the whole process, since a GPU's backward pass runs in a thread of its own.
_is_allowed = True
_cpu_types: tuple[str, ...] = ("cpu",)


@functools.cache
def build(name: str, **constants: float) -> ctypes.CDLL | None:
    """Load the kernel in `name`.c with these constants defined, or return None if it cannot be built or loaded."""
    compiler = os.environ.get("OPMIX_CC", "gcc")
    if not compiler or platform.system() != "Linux":
        return None
    try:
        command = [*shlex.split(compiler), *_FLAGS, *(f"-D{key}={value}" for key, value in constants.items())]
        try:
            return _load(command, name, cache_folder())
        except (OSError, RuntimeError):  # no home, or one that is full, read-only or may not hold programs
            with tempfile.TemporaryDirectory() as scratch:
                return _load(command, name, Path(scratch))
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        cause = (getattr(error, "stderr", None) or str(error)).strip().splitlines()[-1]
        logger.info("The %s kernel was not compiled, so the model runs more slowly: %s", name, cause)
        return None


def _load(command: list[str], name: str, folder: Path) -> ctypes.CDLL:
    """Load the library from `folder`, compiling it first if no such build is there."""
    # The nodes of a cluster share a home, and may differ in their processors.
    features = re.findall(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1]
    sources = [path.read_bytes() for path in sorted(_FOLDER.glob("*.[ch]"))]
    identity = repr([command, platform.machine(), features, sources])
    library = folder / f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:24]}.so"
    if not library.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, library.name)
            arguments = [*command, str(_FOLDER / f"{name}.c"), "-o", str(draft)]
            subprocess.run(arguments, check=True, capture_output=True, text=True, timeout=_TIMEOUT)
            draft.replace(library)
    return ctypes.CDLL(str(library))


@contextmanager
def without_kernels() -> Iterator[None]:
    """Take the plain path within the block, in every thread: torch's own operations, and no kernel of opmix."""
    global _is_allowed
    before, _is_allowed = _is_allowed, False
    try:
        yield
    finally:
        _is_allowed = before


@contextmanager
def cpu_paths_on(*device_types: str) -> Iterator[None]:
    """Within the block, `on_cpu` holds for just these types of device. A dry run for CPUs adds "meta"."""
    global _cpu_types
    before, _cpu_types = _cpu_types, device_types
    try:
        yield
    finally:
        _cpu_types = before


def on_cpu(values: Tensor) -> bool:
    """Whether work on this tensor should take the path that is made for a CPU."""
    return ("cpu" if values.is_cpu else values.device.type) in _cpu_types  # the first is much quicker


def can_fuse() -> bool:
    """Whether opmix's operators may be called: this is not the plain path, nor a trace, nor a transform but vmap."""
    if torch.compiler.is_compiling() or not _is_allowed or torch.jit.is_tracing():
        return False
    if (is_watched() or torch._C._len_torch_function_stack()) and get_proxy_mode():  # the last is slow to ask
        return False
    transforms = get_interpreter_stack() or ()
    return torch.autograd.forward_ad._current_level < 0 and all(one.key() == TransformType.Vmap for one in transforms)


def can_fuse_gradient() -> bool:
    """Whether a backward pass may call its operator, which can be neither differentiated nor batched."""
    return _is_allowed and not (torch.is_grad_enabled() or torch._C._are_functorch_transforms_active())


def suits_kernels(*operands: Tensor) -> bool:
    """Whether the C kernels can read all these tensors: plain, float32, on the CPU, and not under vmap."""
    for values in operands:
        has_memory = type(values) in _PLAIN_TYPES and values.numel() > 0  # a subclass may have none
        if not (has_memory and values.is_cpu and values.dtype is torch.float32):
            return False
    return not (torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active())


def is_watched() -> bool:
    """Whether a dispatch mode, such as a counter, must be shown each operation."""
    return torch._C._len_torch_dispatch_stack() > 0


def as_struct(*values: Tensor | int | None) -> bytes:
    """Pack values as a C struct of pointers and 64-bit integers. The tensors must outlive the call."""
    return struct.pack(f"{len(values)}q", *_as_integers(values))


def as_arguments(*values: Tensor | int | None) -> Iterator[ctypes.c_int64]:
    """The same, as the arguments of a C function."""
    return map(ctypes.c_int64, _as_integers(values))


def _as_integers(values: Sequence[Tensor | int | None]) -> list[int]:
    return [0 if value is None else value if isinstance(value, int) else value.data_ptr() for value in values]


def differentiate_plainly(
    plain: Callable[..., Any], arguments: Sequence[Any], gradients: Sequence[Tensor]
) -> tuple[Any, ...]:
    """Differentiate the plain formula. In grad mode the gradients are a graph that can be differentiated again."""
    with torch.enable_grad():
        # Fresh views, so that an argument that was computed from another counts as independent of it.
        arguments = [a.view_as(a) if isinstance(a, Tensor) and a.requires_grad else a for a in arguments]
        outputs = plain(*arguments)
    wanted = [a for a in arguments if isinstance(a, Tensor) and a.requires_grad]
    pairs = zip(outputs if isinstance(outputs, tuple) else [outputs], gradients, strict=True)
    outputs, gradients = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
    found = iter(torch.autograd.grad(outputs, wanted, gradients, create_graph=torch.is_grad_enabled()))
    return tuple(next(found) if isinstance(a, Tensor) and a.requires_grad else None for a in arguments)

"""Run the operators' Triton kernels with no GPU: interpret them, or compile them as a launch on one would."""

import functools
import io
import re
from contextlib import ExitStack, contextmanager, redirect_stdout
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from framework.kernels.calling import cpu_paths_on
from framework.kernels.operators import DEFINITIONS

triton = pytest.importorskip("triton")
interpreter = pytest.importorskip("triton.runtime.interpreter")
SHARED_MEMORY = {80: 163 * 1024, 90: 227 * 1024}  # the most bytes for a block, by architecture


class Compiled(NamedTuple):
    name: str
    registers: int
    spilled: int  # bytes, stored and loaded
    shared: int  # bytes
    ptx: str

    def __repr__(self):
        return f"{self.name}: {self.registers} registers, {self.spilled} bytes spilled, {self.shared} shared"


class _ToTriton(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation in DEFINITIONS:
            with torch._C._DisableAutocast():
                return DEFINITIONS[operation].launch(*args)  # unproven, so that a fault shows
        return operation(*args, **kwargs or {})


@contextmanager
def _launching_by(run):
    """CPU tensors take a GPU's paths, and `run` stands in for each launch."""
    with cpu_paths_on(), _ToTriton(), mock.patch.object(triton.JITFunction, "run", run):
        yield


@contextmanager
def allowing_tf32(is_allowed):
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = is_allowed
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


@contextmanager
def interpreted():
    """Operators run their Triton kernels on CPU tensors. Yields the names of the kernels, as they are launched.

    The interpreter is right in float32 and float16, and wrong in bfloat16. TRITON_INTERPRET would have to be set before
    Triton is imported, and the process could then compile nothing.
    """
    launched = []
    patched = set()
    patch_language = interpreter._patch_lang
    as_python = functools.cache(interpreter.InterpretedFunction)

    def patch_once(function):  # Triton does this in each call of a helper, slowly, and does not undo it
        if function.__module__ not in patched:
            patched.add(function.__module__)
            stack.callback(patch_language(function).restore)
        return SimpleNamespace(restore=lambda: None)

    def run(kernel, *arguments, **options):
        launched.append(kernel.__name__)
        as_python(kernel.fn).run(*arguments, **options)

    def call(helper, *arguments, **options):
        return as_python(helper.fn)(*arguments, **options)

    with ExitStack() as stack, _launching_by(run), mock.patch.object(interpreter, "_patch_lang", patch_once):
        stack.enter_context(mock.patch.object(triton.JITFunction, "__call__", call))
        stack.enter_context(mock.patch("framework.kernels.triton_parts._nearest_tf32", _nearest_tf32))
        yield launched


def _nearest_tf32(x):
    """What the kernels' one line of assembly does, which the interpreter cannot run."""
    bits = x.to(triton.language.int32, bitcast=True)
    return ((bits + 0x1000) & -0x2000).to(triton.language.float32, bitcast=True)


@contextmanager
def compiled_for(architecture):
    """Operators compile their kernels for sm_80 or sm_90, and run nothing. Yields a `Compiled` for each launch.

    The arguments go through Triton's own launcher, so the code is specialised as it would be on that GPU.
    """
    found = []
    launch = triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{architecture}",
        get_current_stream=lambda device: None,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", architecture, 32),
    )

    def run(kernel, *arguments, **options):
        with redirect_stdout(io.StringIO()) as log:
            binary = launch(kernel, *arguments, **options | {"warmup": True})
        report = _reports.setdefault(binary.hash, log.getvalue())
        spilled = sum(map(int, re.findall(r"(\d+) bytes spill", report)))
        registers = int(re.search(r"Used (\d+) registers", report)[1])
        found.append(Compiled(kernel.__name__, registers, spilled, binary.metadata.shared, binary.asm["ptx"]))

    knobs = triton.knobs
    with knobs.nvidia.scope(), knobs.compilation.scope(), mock.patch.object(triton.runtime.driver, "_active", driver):
        knobs.nvidia.dump_ptxas_log = knobs.compilation.always_compile = True  # a kernel from the cache has no log
        with _launching_by(run):
            yield found


_reports = {}  # what `ptxas -v` said of each kernel that this process has compiled


def assert_fit(kernels, architecture):
    """These kernels spill no register, fit the shared memory, and use no atomics, whose order would vary."""
    assert kernels and not [one for one in kernels if one.spilled or one.shared > SHARED_MEMORY[architecture]], kernels
    assert not [one for one in kernels if re.search(r"\b(atom|red)\.", one.ptx)]

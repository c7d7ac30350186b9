"""Compile a kernel for this processor at first use, and keep the result in the user's cache."""

import ctypes
import functools
import hashlib
import logging
import os
import platform
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from data_tools.files import cache_folder

logger = logging.getLogger(__name__)

_FOLDER = Path(__file__).parent
# GCC's OpenMP runtime is the one that torch has loaded, so the kernels run on torch's own threads.
_FLAGS = ("-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fopenmp", "-fPIC", "-shared")
_TIMEOUT = 120  # seconds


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

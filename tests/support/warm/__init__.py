"""A stand-in for `python` that starts with opmix, torch, DeepSpeed and the other libraries already imported.

A launch starts five Pythons or more, and each takes seconds to import them. So server.py imports them once, and
client.py has it fork a process for each command. That process has the client's arguments, streams, folder, variables
and process group. The Pythons that it starts are warm too.

A test needs a fresh Python if it is about what is imported and from where, what a module reads as it loads, or a GPU.
"""

import atexit
import contextlib
import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch

_HERE = Path(__file__).parent
# Read now, before a test changes it.
_ENVIRONMENT = os.environ | {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}


@functools.cache
def warm_python(without=()):
    """The path of the stand-in. The first call starts its server, which ends with this process.

    To its Pythons, the modules `without` are as if they were not installed.
    """
    folder = Path(tempfile.mkdtemp(prefix="warm-"))
    atexit.register(shutil.rmtree, folder)
    python, address = folder / "python", folder / "socket"
    client = shlex.join([sys.executable, "-I", "-S", str(_HERE / "client.py"), str(address)])
    python.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
    python.chmod(0o700)
    server = subprocess.Popen(
        [sys.executable, "-P", "-u", _HERE / "server.py", address, python, *without],
        env=_ENVIRONMENT | {"PYTHONPATH": ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    atexit.register(server.communicate)  # which closes its input
    assert b"ready\n" in server.stdout, "the server of warm Pythons did not start"
    return str(python)


@contextlib.contextmanager
def warm_jobs():
    """Give warm Pythons to the jobs that this process launches within the block, unless they would take a GPU."""
    with mock.patch.object(sys, "executable", sys.executable if torch.cuda.is_available() else warm_python()):
        yield

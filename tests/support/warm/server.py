"""`server.py ADDRESS STAND_IN [ABSENT_MODULE…]`: import opmix, and fork a Python for each client until stdin closes."""

import atexit
import contextlib
import ctypes
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
import weakref
from pathlib import Path

import numpy as np
import torch

MODULES = [
    *("torch._dynamo", "torch.utils.flop_counter", "deepspeed", "safetensors.torch"),
    *("scipy.sparse.linalg", "scipy.spatial", "scipy.special", "h5py", "xarray", "webdataset", "fsspec", "tqdm"),
    *("hydra", "submitit", "jinja2", "matplotlib.figure", "matplotlib.backends.backend_agg"),
    *("pytest", "launchers.launching", "launchers.executors.choice"),
    *("launchers.plan.preflight", "framework.training.trainer", "framework.evaluation.reporting.report"),
    *("framework.evaluation.evaluator", "framework.models.mixture.model", "framework.models.zero_shot.model"),
]


def warm_up():
    """Do here, once, what most commands would each begin with."""
    gc.disable()
    sys.path.insert(0, str(Path(__file__).parents[3]))
    for module in MODULES:
        if module not in sys.modules:  # an absent one is there, as None
            importlib.import_module(module)
    with contextlib.suppress(ImportError):  # it is optional
        importlib.import_module("torch.utils.tensorboard")
    for recipe in ("imooe_multi_pde", "fit"):  # Hydra's merge of these files is cached
        groups = ["cluster=local", f"recipe={recipe}", "size=smoke"]
        importlib.import_module("launchers.config.hydra_config").merge("smoke", groups, [], None)
    del sys.path[0]
    for finaliser in weakref.finalize._registry:  # or each process would unregister torch's operators as it ends
        finaliser.atexit = False
    gc.freeze()
    gc.enable()


def serve(address):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen(64)
    print("ready", flush=True)
    signal.signal(signal.SIGCHLD, reap)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                end_with_status_of(attend, connection)


def reap(*_):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def attend(connection):
    """Run a client's command in a child, and tell the client its number and status. It is killed if the client dies."""
    streams = socket.recv_fds(connection, 1, 3)[1]
    request = json.loads(connection.makefile().readline())
    if (process := os.fork()) == 0:
        connection.close()
        take_over(request, streams)
        end_with_status_of(run, request["arguments"])
    with contextlib.suppress(ConnectionError):
        connection.sendall(b"%d\n" % process)
    if connection in select.select([connection, os.pidfd_open(process)], [], [])[0]:
        os.kill(process, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    with contextlib.suppress(ConnectionError):
        connection.sendall(b"%d\n" % status)


def take_over(request, streams):
    """Give this process what it would have had if it had been started in the client's place."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked"])
    with contextlib.suppress(PermissionError):  # the client may have a session of its own
        os.setpgid(0, os.getpgid(request["client"]))
    for kind in ("user", "mnt"):  # those of a small disk
        theirs = Path(f"/proc/{request['client']}/ns/{kind}")
        if not theirs.samefile(f"/proc/self/ns/{kind}"):
            with theirs.open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ |= request["environment"]
    is_job = "submitit.core._submit" in request["arguments"]  # which sets its own count, too late for this torch
    torch.set_num_threads(1 if is_job else int(os.environ.get("OMP_NUM_THREADS", 1)))
    torch.seed()  # or ranks that forgot a seed would agree
    np.random.seed()


def run(arguments):
    """Do what `python ARGUMENT…` does."""
    first, *rest = arguments[1:] if arguments[0] == "-u" else arguments
    own = {"-c": "", "-m": str(Path.cwd())}.get(first, str(Path(first).resolve().parent))
    given = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    sys.path[:0] = given if os.environ.get("PYTHONSAFEPATH") else [own, *given]
    if first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(rest[0], {"__name__": "__main__"})
    elif first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = [first, *rest]
        runpy.run_path(first, run_name="__main__")


def end_with_status_of(function, argument):
    """End as Python does, but without taking every module apart, which is slow."""
    status = 1
    try:
        function(argument)
        status = 0
    except SystemExit as request:
        if isinstance(request.code, int | None):
            status = request.code or 0
        else:
            print(request.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        threading._shutdown()
        atexit._run_exitfuncs()
        os._exit(status)


if __name__ == "__main__":
    sys.modules |= dict.fromkeys(sys.argv[3:])
    warm_up()
    sys.executable = sys.argv[2]
    serve(sys.argv[1])
    os._exit(0)

"""Call some functions of a test file with a device, in a process of their own."""

import functools
import gc
import json
import runpy
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import pytest
import torch

from framework.training.engine.deepspeed_setup import deepspeed_for
from launchers.job.rendezvous import join_alone
from tests.support.data import ROOT
from tests.support.warm import warm_python

DEVICES = ["pretend", pytest.param("cuda", marks=pytest.mark.gpu)]


def outcomes_on(device, file, cases):
    """By name, the JSON that each case returns. A case is a function of `file`, and its arguments after the device."""
    python = warm_python() if device == "pretend" else sys.executable
    command = [python, "-m", "tests.support.devices", device, file, json.dumps(cases, default=str)]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-6000:]
    return json.loads(ran.stdout.splitlines()[-1])


@contextmanager
def alone_on(device):
    """The ranks of one process on a device."""
    if device.type == "cuda":
        yield _joined(device)
        return
    ranks = replace(_joined(torch.device("cpu")), device=device)
    engine = deepspeed_for(ranks).DeepSpeedEngine
    configure = engine._configure_distributed_model

    def leave_in_place(self, model):  # DeepSpeed takes the pretend device for a CPU
        self.dont_change_device = True
        with mock.patch.object(engine, "_broadcast_model"):
            configure(self, model)

    with mock.patch.object(engine, "_configure_distributed_model", leave_in_place):
        yield ranks


_joined = functools.cache(join_alone)


def _outcomes(device, file, cases):
    functions = runpy.run_path(file)
    gc.freeze()  # each capture collects garbage
    return {name: functions[function](device, **arguments) for name, (function, arguments) in cases.items()}


def main(device, file, cases):
    if device == "cuda":
        return _outcomes(torch.device("cuda", 0), file, cases)
    from tests.support import pretend_device

    with pretend_device.pretending():
        return _outcomes(pretend_device.DEVICE, file, cases)


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))))

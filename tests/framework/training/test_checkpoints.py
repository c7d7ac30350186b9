"""Checkpoints are written while training goes on."""

import threading

import pytest
import torch

from data_tools.files import DiskFullError
from framework.placement.process_group import ProcessGroup
from framework.saving.run_folder import RunFolder
from framework.training import checkpoints as checkpointing
from framework.training.checkpoints import Checkpoints
from tests.support.models import untrained


class HeldWeights:
    """What checkpoints need of an engine."""

    def __init__(self, model):
        self.model = model

    def weights(self):
        return [(name, range(len(weight)), weight) for name, weight in self.model.named_parameters()]

    moments = weights


def test_a_checkpoint_holds_the_weights_of_its_step_and_appears_only_when_whole(toys, tmp_path, monkeypatch):
    disk_is_ready = threading.Event()
    write = checkpointing.write_own_file
    monkeypatch.setattr(checkpointing, "write_own_file", lambda *file: disk_is_ready.wait(60) and write(*file))
    run = RunFolder(tmp_path)
    engine = HeldWeights(untrained(toys))
    checkpoints = Checkpoints(run, {}, 1, ProcessGroup())
    name, rows, weight = engine.weights()[0]
    before = weight.clone()
    checkpoints.begin(engine, 7)
    with torch.no_grad():
        weight += 1
    assert checkpoints.is_writing and run.checkpoints() == []
    disk_is_ready.set()
    checkpoints.close()
    saved = checkpoints.newest().model
    assert saved.step == 7 and saved.weights.read(name, rows).equal(before)


def test_a_failure_in_the_background_is_not_lost(toys, tmp_path, monkeypatch):
    def fill_disk(folder, *_):
        raise OSError(28, "No space left on device", str(folder))

    monkeypatch.setattr(checkpointing, "write_own_file", fill_disk)
    checkpoints = Checkpoints(RunFolder(tmp_path), {}, 1, ProcessGroup())
    checkpoints.begin(HeldWeights(untrained(toys)), 7)
    with pytest.raises(DiskFullError, match="step-00000007"):
        checkpoints.close()
    assert RunFolder(tmp_path).checkpoints() == []

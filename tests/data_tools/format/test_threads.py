"""Threads can read one dataset at the same time."""

import ast
import gc
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from data_tools.loading.source import read_concurrently
from opmix import Axis, Grid, Trajectory, open_dataset, write_dataset


@pytest.fixture
def interruptions():
    """Let other threads run in the middle of `ast.parse`, as a finaliser does now and then."""

    def give_way(phase, details):
        if sys._getframe(1).f_code is ast.parse.__code__:
            time.sleep(3e-4)

    thresholds = gc.get_threshold()
    gc.callbacks.append(give_way)
    gc.set_threshold(1, 10**6, 10**6)
    yield
    gc.set_threshold(*thresholds)
    gc.callbacks.remove(give_way)


def test_threads_that_interrupt_each_other_read_what_was_written(tmp_path, request):
    fields = np.random.default_rng(0).random((128, 3, 1, 8), np.float32)
    splits = {"train": list(map(Trajectory, fields))}
    write_dataset(tmp_path / "d", splits, family="f", domain=Grid((Axis("x", 8),)), fields=["u"], given_frames=1)
    dataset = open_dataset(tmp_path / "d")
    request.getfixturevalue("interruptions")
    assert_array_equal(read_concurrently(lambda index: dataset.read(index, 0, 3).fields, range(128)), fields)

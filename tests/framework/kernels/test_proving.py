"""A kernel is compared with its reference at its first call, and one that is wrong or fails is passed over."""

import logging
from unittest import mock

import pytest
import torch

from framework.kernels.operators import DEFINITIONS, has_triton
from framework.kernels.proving import Proven
from tests.support.operator_cases import Ends, error_of, results
from tests.support.triton_kernels import interpreted


def add_and_square(x, total):
    total += x
    return x * x


def wrong_result(x, total):
    return add_and_square(x, total) * 1.01


def wrong_write(x, total):
    return add_and_square(x, total.neg_())


def not_a_number(x, total):
    return add_and_square(x, total).index_fill(0, torch.tensor(1), torch.nan)


def failing(x, total):
    total.zero_()
    raise RuntimeError("out of shared memory")


@pytest.mark.parametrize("kernel", [add_and_square, wrong_result, wrong_write, not_a_number, failing])
def test_the_caller_gets_the_right_results_and_one_warning_of_a_fault(caplog, kernel):
    spy = mock.Mock(side_effect=kernel)
    proven = Proven("opmix::square", spy, add_and_square, [1], lambda result: result)
    for size in (3, 3, 5):
        x, total = torch.arange(float(size)), torch.ones(size)
        assert torch.equal(proven(x, total), x * x) and torch.equal(total, x + 1)
    is_right = kernel is add_and_square
    assert spy.call_count == 2 + 3 * is_right
    assert caplog.text.count("torch does its work instead") == (not is_right)


def test_the_layers_kernels_pass_their_trials_but_for_one_with_a_planted_fault(monkeypatch, caplog):
    case = Ends(5, 2, norm=True, length=5, modes=3)
    ends = {operator: one for operator, one in DEFINITIONS.items() if operator.__name__.startswith("layer_")}
    for operator, definition in ends.items():
        monkeypatch.setattr(definition.proven, "faults", {})
        monkeypatch.setitem(DEFINITIONS, operator, definition._replace(launch=definition.proven))
    with interpreted() as launched:
        monkeypatch.setattr("framework.kernels.layer_ends.in_triton._PEAK_OF_A_GAUSSIAN", 0.5)
        found = results(case)
    assert error_of(found, case) < 1e-5
    assert launched == ["enter", "enter", "leave", "leave", "leave_backward", "enter_backward", "enter_backward"]
    assert caplog.text.count("The Triton kernel of") == caplog.text.count("opmix::layer_leave_backward is off by") == 1


@pytest.mark.parametrize(("capability", "cause"), [((7, 0), "as new as an A100"), ((9, 0), "Triton did not start")])
def test_an_old_gpu_or_one_without_triton_is_left_to_torch(monkeypatch, caplog, capability, cause):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    with mock.patch.dict("sys.modules", triton=None), caplog.at_level(logging.INFO):
        assert not has_triton.__wrapped__(torch.device("cuda", 0))
    assert cause in caplog.text

"""Under TF32, whose rounding is imitated here, the shared model rounds its experts' products and no others."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from framework.bases.precision import allow_tf32
from framework.kernels.calling import without_kernels
from framework.models.precision import allow_tf32_for
from opmix import Axis, Grid
from tests.support.models import untrained
from tests.support.shared import drifting, problem_of_history, shared_model

aten = torch.ops.aten
WIDTH = 17  # no product outside the experts has this size
PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default)


class Tf32(TorchDispatchMode):
    """Rounds the matrices of float32 products if torch's switch allows it. It notes those that read a width."""

    def __init__(self):
        super().__init__()
        self.rounded = {True: set(), False: set()}  # by whether the product is an expert's

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation in PRODUCTS and args[-1].dtype == torch.float32:
            is_allowed = torch.backends.cuda.matmul.allow_tf32
            self.rounded[any(size % WIDTH == 0 for one in args[-2:] for size in one.shape)].add(is_allowed)
            if is_allowed:
                args = *args[:-2], *(((one.view(torch.int32) + 0x1000) & -0x2000).view(one.dtype) for one in args[-2:])
        return operation(*args, **kwargs or {})


@pytest.fixture(autouse=True)
def switches_are_left_as_they_were():
    before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    yield
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = before


@pytest.fixture(scope="module")
def posed(toys):
    model = shared_model(toys, stir=0.02, width=WIDTH, experts=1)
    frames = torch.from_numpy(drifting((48,), 10))[None].tanh()
    problem = problem_of_history(model, frames[:, :8], Grid([Axis("x", 48)]))
    return model, problem


@pytest.mark.parametrize("recompute", [False, True])
def test_only_the_experts_are_rounded_forwards_and_backwards(posed, recompute):
    model, problem = posed
    allow_tf32_for(model, True)
    with without_kernels(), Tf32() as products:
        model(problem, 1, recompute).frames.square().sum().backward()
    allow_tf32_for(model, False)
    assert products.rounded == {True: {True}, False: {False}}


@torch.no_grad()
def test_that_keeps_a_forecast_which_tf32_everywhere_would_change(posed):
    model, problem = posed

    def change():
        with without_kernels(), Tf32():
            return model(problem, 2).frames - problem.persistence()

    allow_tf32_for(model, True)
    in_experts = change()
    allow_tf32_for(model, False)
    exact = change()
    allow_tf32(True)
    assert 0 < (in_experts - exact).norm() < 0.1 * (change() - exact).norm()


def test_a_model_that_can_bear_it_is_rounded_everywhere(toys):
    allow_tf32_for(untrained(toys), True)
    assert torch.backends.cuda.matmul.allow_tf32

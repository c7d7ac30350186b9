"""The benchmark compares like with like, and counts rightly. No test here judges a speed."""

import copy
import subprocess
import sys

import pytest
import torch

from framework.bases.selection import basis_for
from framework.layers.spectral import Spectral
from framework.training.counting import CostCounter
from launchers.commands.bench.graphs import STEPS_BEFORE_CAPTURE, captured_step
from launchers.commands.bench.measuring import training_step
from launchers.commands.bench.parts import PARTS
from launchers.commands.bench.plain import Plain
from opmix import Axis, Grid, SpectralOperator
from tests.support.data import ROOT
from tests.support.devices import DEVICES, outcomes_on
from tests.support.reference import distance


@pytest.mark.parametrize("order", [1, 2])
def test_the_plain_experts_compute_what_opmix_computes(order):
    v = torch.randn(10, 9, 2, 3, requires_grad=True)
    basis = basis_for(Grid([Axis("x", 10), Axis("y", 9)]), 6, v)
    own = Spectral(3, [basis.kind], layers=2, order=order, norm=True)
    plain = Plain(3, [], 6, layers=2, order=order)
    for ours, theirs in zip(own.layers, plain.layers, strict=True):
        maps = [ours.skip, *(ours.factors.maps if order > 1 else ())]
        for linear, convolution in zip(maps, [theirs.skip, *theirs.factors], strict=True):
            convolution.weight.data = linear.weight.data[..., None, None]
            convolution.bias.data = linear.bias.data
        real, imaginary = ours.dense[basis.kind.name].weight.data.view(7, 4, 2, 3, 3).permute(2, 3, 4, 0, 1)
        theirs.weight.data = torch.complex(real, imaginary)
    outputs = [model(v, basis) for model in (own, plain)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), v) for out in outputs), rtol=1e-4, atol=1e-5)


def test_the_counter_counts_what_is_alive_at_once_and_the_gemms():
    given = torch.ones(10, 20)
    with CostCounter("cpu") as counter:
        for _ in range(3):
            (given @ given.T).view(100).clone()
        torch.zeros(10, 10).addmm_(given, given.T)
    assert (counter.peak, counter.flops) == (2 * 400, 4 * 2 * 10 * 10 * 20)


def replayed_beside_eager(device):
    """How far two replays leave the weights from two eager steps, and how far those steps moved them."""
    torch.manual_seed(0)
    eager = SpectralOperator(1, 1, width=4, modes=(4,), layers=1).to(device)
    replayed = copy.deepcopy(eager)
    given, target = torch.randn(2, 2, 1, 8).to(device)
    replay = captured_step(replayed, given, target)
    before = {name: weight.cpu().clone() for name, weight in replayed.state_dict().items()}
    step = training_step(eager, lambda: (eager(given) - target).square().mean())
    for one in [step] * (STEPS_BEFORE_CAPTURE + 2) + [replay] * 2:
        one()
    found, expected = ({name: weight.cpu() for name, weight in one.state_dict().items()} for one in (replayed, eager))
    return float(distance(found, expected)), float(distance(before, expected))


@pytest.mark.parametrize("device", DEVICES)
def test_a_replay_takes_the_whole_step(device):
    error, change = outcomes_on(device, __file__, {"only": ["replayed_beside_eager", {}]})["only"]
    assert error < 0.01 * change


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_every_part_prints_its_table(device):
    program = "import sys; from launchers.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "bench", "--quick", "--rounds", "2", "--threads", "1", "--device", device]
    parts = subprocess.check_output(command, cwd=ROOT, text=True).split("\n## ")[1:]
    assert len(parts) == len(PARTS) and all("|---|" in part or "This needs" in part for part in parts)

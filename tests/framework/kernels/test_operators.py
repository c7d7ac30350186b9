"""The spectral layer's operators keep torch's rules, take a batch of experts whole, and move few bytes."""

import subprocess
import sys
import threading
from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from framework.bases.selection import basis_for
from framework.kernels.calling import can_fuse, cpu_paths_on, without_kernels
from framework.kernels.operators import DEFINITIONS, register_flop_formulas
from framework.layers.spectral import SpectralLayer
from framework.training.counting import CostCounter
from opmix import Axis, Grid, Sphere
from tests.support.data import ROOT
from tests.support.operator_cases import Ends, Latitudes, Modes, error_of, results

CASES = [
    Ends(8, 2, norm=True, residual=True, length=9, modes=5),
    Ends(5, 3, inputs=3, length=9, modes=5, experts=2),
    Ends(8, 1, length=9, modes=5, learns=False),
    Modes(8, experts=2),
    Modes(5, is_complex=False, parts=3, parts_first=False, learns=False),
    Latitudes(7, 4, 32),
    Latitudes(7, 4, 3, experts=2),
]
SMALL_GRID = Grid([Axis("x", 6), Axis("y", 8)])


class Calls(TorchDispatchMode):
    """Counts the operations that are not views, and keeps the arguments of opmix's own."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()
        self.arguments = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not (operation.is_view or operation.__name__.startswith("_unsafe_view")):
            self.counts[operation.overloadpacket.__name__] += 1
        if operation in DEFINITIONS:
            self.arguments.append((operation, args))
        return operation(*args, **kwargs or {})


def fresh(argument, requires_grad):
    if isinstance(argument, list):
        return [fresh(one, requires_grad) for one in argument]
    return argument.detach().requires_grad_(requires_grad) if isinstance(argument, torch.Tensor) else argument


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_operator_passes_opcheck_and_equals_the_plain_formula(case, traced):
    with nullcontext() if case is CASES[0] else cpu_paths_on(), Calls() as calls:
        found = results(case)
    assert error_of(found, case) < 1e-5 and len(calls.arguments) == (4 if isinstance(case, Ends) else 2)
    checks = (
        ["test_aot_dispatch_dynamic"] if traced else ["test_schema", "test_autograd_registration", "test_faketensor"]
    )
    for operator, arguments in calls.arguments:
        is_forward = "backward" not in operator.__name__
        names = [one.name for one in operator._schema.arguments]
        arguments = [fresh(one, is_forward and name != "table") for name, one in zip(names, arguments, strict=True)]
        torch.library.opcheck(operator, arguments, test_utils=checks)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_formulas_count_the_products_of_the_plain_path(case):
    register_flop_formulas()
    with cpu_paths_on(), FlopCounterMode(display=False) as fused:
        results(case)
    with without_kernels(), FlopCounterMode(display=False) as plain:
        results(case)
    assert {str(operator).partition(".")[0] for operator in fused.get_flop_counts()["Global"]} == {"opmix"}
    assert fused.get_total_flops() == plain.get_total_flops()


def batch_of_layers(domain, modes, width, batch, device="cpu", dtype=torch.float32, **settings):
    """Two experts' layers as one function of v and their stacked weights, and such arguments."""
    basis = basis_for(domain, modes, torch.empty(0, device=device, dtype=dtype))
    with torch.device(device):
        layers = [SpectralLayer(width, [basis.kind], **settings).to(dtype) for _ in range(2)]
        v = torch.randn(2, *domain.shape, batch, width, dtype=dtype, requires_grad=True)
    weights, _ = torch.func.stack_module_state(layers)

    def layer(v, *own):
        return torch.func.functional_call(layers[0], dict(zip(weights, own, strict=True)), (v, basis))

    return torch.vmap(layer), [v, *weights.values()]


@pytest.mark.parametrize(("domain", "outer"), [(SMALL_GRID, "bmm"), (Sphere(6, 12), "along_latitudes")], ids=str)
def test_a_batch_of_experts_takes_one_launch_for_each_stage_and_copies_nothing(domain, outer):
    layers, arguments = batch_of_layers(domain, 4, 8, 3, "meta", order=2, norm=True)
    incoming = torch.empty_like(arguments[0])
    with Calls() as calls:
        torch.autograd.grad(layers(*arguments), arguments, incoming)
    stages = [name + way for name in ("layer_enter", "by_mode", "layer_leave") for way in ("", "_backward")]
    assert calls.counts == dict.fromkeys(stages, 1) | {outer: 4, "sum": 2}


@pytest.mark.parametrize("domain", [SMALL_GRID, Sphere(6, 12)], ids=str)
def test_second_derivatives_and_other_uses_of_vmap_equal_the_plain_path(domain):
    layers, (v, *weights) = batch_of_layers(domain, 4, 3, 2, dtype=torch.float64, order=2, norm=True)

    def run():
        out = layers(v, *weights)
        (slope,) = torch.autograd.grad(out.square().sum(), v, create_graph=True)
        of_inputs = torch.vmap(lambda one: layers(one, *weights))(torch.stack([v, v.cos()]))
        twice = torch.vmap(layers, 1)(*(torch.stack([one, one.sin()], 1) for one in (v, *weights)))
        rows = torch.vmap(lambda row: torch.autograd.grad(out, v, row, retain_graph=True))(of_inputs.detach())
        loss = slope.square().sum() + of_inputs.sin().sum() + twice.sin().sum()
        return of_inputs, twice, rows, torch.autograd.grad(loss, [v, *weights])

    with cpu_paths_on():
        found = run()
    with without_kernels():
        torch.testing.assert_close(found, run(), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "domain", [SMALL_GRID, Grid([Axis(x, 4, boundary="open") for x in "xyz"]), Sphere(6, 12)], ids=str
)
def test_the_derivatives_taken_at_once_equal_those_taken_in_turn(domain):
    field = torch.randn(*domain.shape, 2, 3, dtype=torch.float64, requires_grad=True)
    found = []
    for path in (cpu_paths_on, without_kernels):
        with path():
            derivatives = basis_for(domain, 4, field).derivatives(field)
            found.append([derivatives, torch.autograd.grad(derivatives.sin().sum(), field)])
    torch.testing.assert_close(*found)


def test_the_plain_path_calls_no_operator_in_any_thread_even_for_an_earlier_forward_pass():
    layers, arguments = batch_of_layers(Sphere(6, 12), 4, 8, 3, "meta", order=2)
    earlier = layers(*arguments)
    seen = []
    with without_kernels(), Calls() as calls:
        (earlier + layers(*arguments)).sum().backward()
        thread = threading.Thread(target=lambda: seen.append(can_fuse()))
        thread.start()
        thread.join()
    assert seen == [False] and not calls.arguments and can_fuse()


def test_a_change_of_threads_between_the_passes_leaves_the_gradients_right():
    case = Ends(8, 2, batch=1)
    before = torch.get_num_threads()

    class Switching(Ends):
        def __call__(self, *operands):
            torch.set_num_threads(1)  # C does the work
            out = super().__call__(*operands)
            torch.set_num_threads(3)  # and now has too few lines
            return out

    try:
        assert error_of(results(Switching(*case)), case) < 1e-5
    finally:
        torch.set_num_threads(before)


@pytest.mark.slow
def test_training_on_a_cpu_does_not_import_triton():
    code = (
        "import sys, torch, opmix\n"
        "opmix.SpectralOperator(1, 1, width=8, modes=(4,), layers=1, order=2)(torch.ones(2, 1, 8)).sum().backward()\n"
        "assert 'triton' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def fields_moved(points, modes, order):
    """The bytes that a GPU's kernels read and write in a layer, forward and back, over those of its input.

    Each kernel counts each of its operands once, and twice if it adds to it. That takes in the lines, the coefficients,
    the tables, the weights and the shares of their gradients. The layer is a batch of two experts of width 64 on 32
    samples of a square, as at size=paper.
    """
    grid = Grid([Axis("x", points), Axis("y", points)])
    layers, arguments = batch_of_layers(grid, modes, 64, 32, "meta", order=order, norm=True)
    incoming = torch.empty_like(arguments[0])
    with CostCounter() as counter:
        torch.autograd.grad(layers(*arguments), arguments, incoming)
    return counter.moved / incoming.nbytes


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_layer_passes_over_its_field_nine_times(order):
    """With two modes, little but the field is left to count."""
    assert 9 < fields_moved(512, 2, order) < 9.1


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize(("points", "modes"), [(128, 24), (256, 48)])
def test_a_layer_with_a_fifth_of_the_modes_moves_at_most_twelve_fields_in_all(points, modes, order):
    assert fields_moved(points, modes, order) <= 12


def test_at_the_papers_size_the_spectra_are_nearly_fields_too():
    """It keeps 50 of a line's 64 coefficients, and the dense kernel's weights alone are 1.2 fields."""
    fused = fields_moved(64, 48, 2)
    with without_kernels():
        assert fused < 26 and 4 * fused < fields_moved(64, 48, 2)

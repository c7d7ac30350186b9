"""The C kernels equal the plain formula in float64, and torch stands in where they cannot be built."""

import copy
import logging
import shutil
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from framework.bases.selection import basis_for
from framework.kernels import calling, tables
from framework.kernels.calling import without_kernels
from framework.kernels.latitudes import compiled as latitudes
from framework.kernels.layer_ends.compiled import Kernels, fold, kernels_for
from framework.kernels.layer_ends.operators import leave
from framework.kernels.modes import compiled as modes
from framework.kernels.modes.operators import by_mode
from framework.layers import spectral
from opmix import Axis, Grid, Mesh, SpectralOperator, Sphere

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc on Linux")
TABLE = torch.ones(9, 1)
DOMAINS = [
    Grid([Axis("x", 199)]),
    Grid([Axis("x", 3), Axis("y", 65, boundary="open")]),
    Grid([Axis("x", 4, boundary="open"), Axis("y", 5), Axis("z", 3)]),
    Sphere(7, 12),
    Mesh(np.random.default_rng(0).random((70, 2))),
    Grid([Axis("x", 4), Axis("y", 17, boundary="open", nodes=np.linspace(0, 1, 17) ** 1.5)]),
]


@pytest.fixture(autouse=True)
def threads():
    """Three, which divide none of the work evenly."""
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache $x"))
    calling.build.cache_clear()
    yield tmp_path / "cache $x"
    calling.build.cache_clear()


def compare(module, domain, v, residual, in_c=True, modes=5):
    def run(module, v):
        v = v.detach().requires_grad_()
        out = module(v, basis_for(domain, modes, v), None, residual)
        weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
        learning = [v, *(weight for weight in module.parameters() if weight.requires_grad)]
        return out, *torch.autograd.grad((out * weights).sum(), learning)

    with mock.patch.object(Kernels, "run", autospec=True, side_effect=Kernels.run) as calls:
        found = run(module, v)
    assert calls.call_count == 4 * in_c
    with torch.no_grad():
        assert torch.equal(module(v, basis_for(domain, modes, v), None, residual), found[0])
    with without_kernels():
        for own, truth in zip(found, run(copy.deepcopy(module).double(), v.double()), strict=True):
            torch.testing.assert_close(own.double(), truth, rtol=0, atol=5e-6 * truth.abs().max().item())


def layer_on(domain, width, modes=5, **settings):
    torch.manual_seed(0)
    return spectral.SpectralLayer(width, [basis_for(domain, modes, torch.empty(0)).kind], **settings)


@pytest.mark.parametrize("width", [8, 20, 24, 32, 64])  # each shape of register block, and each width of vector
@pytest.mark.parametrize(
    ("order", "norm", "residual"), [(1, False, False), (2, False, True), (2, True, False), (3, True, True)]
)
def test_values_and_gradients(width, order, norm, residual):
    for domain in DOMAINS:
        module = layer_on(domain, width, order=order, norm=norm)
        compare(module, domain, torch.randn(*domain.shape, width, 5).mT, residual)


@pytest.mark.parametrize(
    ("domain", "folds"),
    [
        *((Grid([Axis("x", size)]), folds) for size, folds in ((24, 4), (26, 4), (27, 2), (132, 4))),
        *((Grid([Axis("x", 2), Axis("y", size, boundary="open")]), 2) for size in (26, 67)),
        (Sphere(13, 70), 4),
        (Mesh(np.random.default_rng(0).random((70, 2))), 1),
    ],
    ids=str,
)
def test_many_modes_are_folded_by_their_symmetries(domain, folds):
    lines = basis_for(domain, 26, TABLE).lines
    assert fold(lines.synthesis).folds == fold(lines.analysis.T).folds == folds
    for order in (1, 2):
        module = layer_on(domain, 8, 26, order=order, norm=True)
        compare(module, domain, torch.randn(*domain.shape, 3, 8), True, modes=26)


@pytest.mark.parametrize("sphere", [Sphere(9, 20), Sphere(16, 30, "equiangular"), Sphere(7, 16)], ids=str)
def test_the_legendre_transform_of_a_sphere_and_of_its_slab(sphere):
    def run(dtype):
        field = torch.randn(*sphere.shape, 3, 16, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()
        basis = basis_for(sphere, 8, field)
        slab = basis.slab(slice(2, 7))
        outputs = [basis.analyse(field), slab.synthesise(slab.analyse(field[2:7]).cos()), basis.derivatives(field)]
        first = torch.autograd.grad(sum(out.sin().sum() for out in outputs), field, create_graph=True)[0]
        return *outputs, first, torch.autograd.grad(first.square().sum(), field)[0]

    found = run(torch.float32)
    assert type(found[0].grad_fn.next_functions[0][0]).__name__ == "_AlongLatitudesBackward"
    table = basis_for(sphere, 8, TABLE)._along_analysis
    assert [latitudes.fold(some).shape[1] for some in (table, table[:, 2:7])] == [2, 2 if sphere.nlat == 9 else 1]
    for own, truth in zip(found, run(torch.float64), strict=True):
        torch.testing.assert_close(own.double(), truth, rtol=0, atol=5e-6 * truth.abs().max().item())


def agrees_to_second_order(function, name, *arguments):
    """Compare a kernel's values, gradients and second derivatives with those of torch's path, in float64."""

    def run(dtype):
        given = [argument.to(dtype).detach().requires_grad_() for argument in arguments]
        out = function(*given)
        assert (type(out.grad_fn).__name__ == name) == (dtype == torch.float32)
        first = torch.autograd.grad(out.square().sum(), given, retain_graph=True)
        again = torch.autograd.grad(out.square().sum(), given, create_graph=True)
        return out, *first, *torch.autograd.grad(sum(some.square().sum() for some in again), given)

    for own, truth in zip(run(torch.float32), run(torch.float64), strict=True):
        torch.testing.assert_close(own.double(), truth, rtol=0, atol=5e-6 * truth.abs().max().item())


@pytest.mark.parametrize(("batch", "rows", "depth", "columns"), [(1, 34, 130, 96), (5, 1, 7, 32), (2, 61, 3, 64)])
def test_a_table_along_an_outer_axis(monkeypatch, batch, rows, depth, columns):
    monkeypatch.setattr(tables, "_FEWEST_PRODUCTS", 0)
    values = torch.randn(batch, columns, depth).mT
    for table in (torch.randn(rows, depth), torch.randn(depth, rows).T, torch.randn(rows, 2 * depth)[:, ::2]):
        agrees_to_second_order(lambda x, t=table: tables.contract(t.to(x), x), "_ContractionBackward", values)


@pytest.mark.parametrize("width", [20, 32])
@pytest.mark.parametrize(("parts", "blocks", "batch"), [(2, 2, 1), (2, 2, 7), (1, 1, 3), (2, 1, 2), (10, 1, 3)])
def test_a_matrix_for_each_mode(monkeypatch, width, parts, blocks, batch):
    monkeypatch.setattr(modes, "_FEWEST_PRODUCTS", 0)
    weight = torch.randn(5, blocks * width, width)
    values = torch.randn(5, parts, batch, width)
    triangular = values * (torch.arange(parts) < 2 * torch.arange(5)[:, None])[..., None, None]
    parts_outermost = values.transpose(0, 1).contiguous().transpose(0, 1)
    for some in (values, triangular, parts_outermost, values.mT.contiguous().mT):
        agrees_to_second_order(by_mode, "_ByModeBackward", some, weight)
    agrees_to_second_order(lambda x: by_mode(x, weight.to(x)), "_ByModeBackward", values)


@pytest.mark.parametrize(("inputs", "width"), [(1, 8), (3, 20)])
@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize(("shape", "sphere"), [((131,), None), ((3, 40), None), ((13, 28), "legendre-gauss")], ids=str)
def test_a_first_layer_that_takes_the_lift_into_its_maps(monkeypatch, inputs, width, order, shape, sphere):
    settings = {"modes": (18,) * len(shape), "order": order, "norm": True, "sphere": sphere}
    operator = SpectralOperator(inputs, 2, width=width, layers=2, **settings)
    x = torch.randn(3, inputs, *shape)

    def run(operator, x):
        out = operator(x := x.detach().requires_grad_())
        first = torch.autograd.grad(out.square().sum(), [x, *operator.parameters()], retain_graph=True)
        (slope,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        return out, *first, *torch.autograd.grad(slope.square().sum(), [x, operator.lift.bias])

    lifted = []
    hooked = copy.deepcopy(operator).double()
    hooked.lift.register_forward_hook(lambda *_: lifted.append(True))
    expected = run(hooked, x.double())
    assert lifted, "a lift with a hook is called"
    operator.lift.forward = None  # and this one is not
    with monkeypatch.context() as patch:
        patch.setattr("framework.kernels.layer_ends.compiled.build", lambda *_, **__: None)
        in_torch = run(operator, x)
    for found in (run(operator, x), in_torch):
        for own, truth in zip(found, expected, strict=True):
            torch.testing.assert_close(own.double(), truth, rtol=0, atol=5e-6 * truth.abs().max().item())


def test_frozen_weights():
    module = layer_on(DOMAINS[1], 8, order=2, norm=True).requires_grad_(False)
    compare(module, DOMAINS[1], torch.randn(3, 65, 2, 8), True)
    module.factors.maps[1].bias.requires_grad_()
    compare(module, DOMAINS[1], torch.randn(3, 65, 2, 8), True)


def test_gelu_over_its_whole_range():
    x = torch.cat([torch.linspace(-12, 12, 8 * 2000 - 4), torch.tensor([-1e30, 1e30, 0.0, torch.nan])]).view(-1, 2, 8)
    nothing = (torch.zeros(1, 2, 8), torch.zeros(len(x), 1), torch.eye(8), torch.zeros(8))
    assert kernels_for(x, nothing[1], 0, nothing[2:])
    exact = x.double().requires_grad_()
    out = leave(x.requires_grad_(), *nothing, False)
    (slopes,) = torch.autograd.grad(out, x, torch.ones_like(x))
    truth = torch.nn.functional.gelu(exact)
    assert out[-1, -1].isnan().all()  # the identity's zeros spread it along the row
    torch.testing.assert_close(out[:-1].double(), truth[:-1].detach(), rtol=2e-7, atol=5e-7)
    torch.testing.assert_close(slopes[:-1].double(), torch.autograd.grad(truth.sum(), exact)[0][:-1], rtol=0, atol=5e-7)
    x = torch.tensor([-1e30, 1e30, -50, 50]).repeat(1, 2, 2)
    out = leave(x, nothing[0], TABLE[:1], *nothing[2:], False)
    torch.testing.assert_close(out, x.relu())


def test_other_widths_types_and_shapes_are_left_to_torch():
    assert kernels_for(torch.empty(9, 2, 8), TABLE, 0, []) is not None
    for v in (torch.empty(9, 2, 6), torch.empty(9, 2, 8).double(), torch.empty(9, 0, 8), torch.empty(9, 1, 8)):
        assert kernels_for(v, TABLE, 0, []) is None


def test_a_wrong_shape_is_an_error_and_not_a_stray_write():
    module = layer_on(DOMAINS[0], 8, order=2)
    basis = basis_for(DOMAINS[0], 5, torch.empty(0))
    for shape in ((100, 2, 8), (199, 2, 24)):
        with pytest.raises(RuntimeError, match="A field"):
            module(torch.randn(shape), basis)


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "gcc --no-such-flag", "'", ""])
def test_without_a_compiler_torch_does_the_work(monkeypatch, caplog, empty_cache, compiler):
    monkeypatch.setenv("OPMIX_CC", compiler)
    with caplog.at_level(logging.INFO):
        compare(layer_on(DOMAINS[0], 8, order=2), DOMAINS[0], torch.randn(199, 2, 8), True, False)
    assert caplog.text.count("was not compiled") == bool(compiler)


def test_the_cache_serves_a_node_with_no_compiler_and_a_damaged_one_is_passed_over(monkeypatch, empty_cache):
    v = torch.empty(9, 2, 8)
    assert kernels_for(v, TABLE, 0, [])
    (library,) = (empty_cache / "opmix").iterdir()
    calling.build.cache_clear()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert kernels_for(v, TABLE, 0, [])
    calling.build.cache_clear()
    monkeypatch.setenv("XDG_CACHE_HOME", str(empty_cache / "other"))
    (empty_cache / "other/opmix").mkdir(parents=True)
    (empty_cache / "other/opmix" / library.name).write_bytes(b"")
    assert kernels_for(v, TABLE, 0, [])


def test_a_trace_follows_its_input():
    operator = SpectralOperator(1, 1, width=8, modes=(4,), layers=1).requires_grad_(False)
    first, second = torch.randn(2, 2, 1, 16)
    torch.testing.assert_close(make_fx(operator)(first)(second), operator(second))

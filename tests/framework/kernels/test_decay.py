"""The operator for the decay of modes against float64: in torch, in Triton's interpreter and on a GPU."""

import pytest
import torch

from framework.kernels.decay.operators import DECAY, DECAY_BACKWARD, decayed
from tests.support.triton_kernels import assert_fit, compiled_for, interpreted

# The shapes of the coefficients (expert, mode, part, batch, channel) and of the rates. Only experts take vmap.
CASES = {
    "odd": ((67, 2, 3, 45), (3, 45)),
    "experts": ((2, 5, 2, 2, 16), (2, 2, 16)),
    "one rate for all samples": ((1, 1, 3, 1), (1,)),
}


def formula(coefficients, eigenvalues, rates, dtype):
    return coefficients * (-eigenvalues.view(-1, 1, 1) * rates).clamp_min(-20).exp()


def run(case, function=decayed, dtype=torch.float32, device="cpu"):
    """The result and its gradients. A few of the gains lie below their floor."""
    generator = torch.Generator().manual_seed(0)
    like = torch.empty(0, device=device, dtype=torch.promote_types(dtype, torch.float32))
    coefficients = torch.randn(case[0], generator=generator).to(like).requires_grad_()
    rates = torch.rand(case[1], generator=generator).to(like).requires_grad_()
    eigenvalues = torch.linspace(0.5, 30, case[0][-4]).to(like)

    def apply(coefficients, rates):
        return function(coefficients.transpose(0, 1), eigenvalues, rates, dtype)

    result = (torch.vmap(apply) if coefficients.ndim == 5 else apply)(coefficients, rates)
    slopes = torch.randn(result.shape, generator=generator).to(result)
    return [result, *torch.autograd.grad(result, [coefficients, rates], slopes)]


def assert_agrees(case, found, tolerance=1e-5):
    for one, expected in zip(found, run(case, formula, torch.float64), strict=True):
        assert one.shape == expected.shape and (one.cpu() - expected).abs().max() < tolerance * expected.abs().max()


@pytest.mark.parametrize("name", CASES)
def test_torch_and_the_interpreted_kernels_agree_with_float64(name):
    assert_agrees(CASES[name], run(CASES[name]))
    with interpreted() as launched:
        assert_agrees(CASES[name], run(CASES[name]))
    assert launched == ["_decay", "_decay_backward"]


def test_the_kernels_write_and_read_16_bits():
    with interpreted():
        found = run(CASES["experts"], dtype=torch.float16)
    assert found[0].dtype == torch.float16
    assert_agrees(CASES["experts"], found, 2e-3)


def test_a_gain_at_its_floor_has_no_gradient_and_a_rate_of_nan_shows():
    rates = torch.tensor([30.0, torch.nan], requires_grad=True)
    with interpreted():
        result = decayed(torch.ones(1, 1, 1, 2), torch.ones(1), rates, torch.float32).flatten()
        (gradient,) = torch.autograd.grad(result.sum(), rates)
    assert result[0].log().item() == pytest.approx(-20) and gradient[0] == 0
    assert result[1].isnan() and gradient[1].isnan()


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("name", CASES)
def test_a_gpu_agrees_with_float64_and_repeats_itself(name, dtype, tolerance):
    found = run(CASES[name], dtype=dtype, device="cuda")
    assert_agrees(CASES[name], found, tolerance)
    assert all(map(torch.equal, found, run(CASES[name], dtype=dtype, device="cuda")))


@pytest.mark.parametrize("architecture", [80, 90])
def test_the_kernels_compile_with_no_spilled_register(architecture):
    with compiled_for(architecture) as kernels:
        run(CASES["odd"])
        run(CASES["experts"], dtype=torch.bfloat16)
    assert_fit(kernels, architecture)


def test_it_has_second_derivatives_and_a_gradient_for_the_eigenvalues():
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.rand(shape, generator=generator).double().requires_grad_() for shape in ((2, 3, 2, 2), 3, (2, 2))]
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *inputs: decayed(*inputs, torch.float64), inputs, fast_mode=True)


def test_the_operators_keep_torchs_rules():
    coefficients, eigenvalues, rates = torch.ones(3, 2, 4).transpose(0, 1), torch.arange(3.0), torch.ones(4)
    torch.library.opcheck(DECAY_BACKWARD, (coefficients, eigenvalues, rates, torch.ones(2, 3, 4), 2))
    torch.library.opcheck(DECAY, (coefficients.requires_grad_(), eigenvalues, rates.requires_grad_(), torch.bfloat16))

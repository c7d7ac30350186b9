"""The Triton kernels of the spectral layer equal the plain formulas in float64, and compile without spilling."""

import itertools

import pytest
import torch

from tests.support.operator_cases import PRECISIONS, Ends, Latitudes, Modes, error_of, results
from tests.support.triton_kernels import SHARED_MEMORY, allowing_tf32, assert_fit, compiled_for, interpreted

LAUNCHES = {
    Ends: ["enter", "leave", "leave_backward", "enter_backward"],
    Modes: ["by_mode", "by_mode_backward"],
    Latitudes: ["along_latitudes"] * 2,
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def interpreted_error(case, precision="float32"):
    dtype, tf32 = PRECISIONS[precision]
    with allowing_tf32(tf32), interpreted() as launched:
        found = results(case, dtype)
    assert launched == LAUNCHES[type(case)]
    return error_of(found, case, dtype)


@pytest.mark.parametrize(
    "case",
    [
        Ends(5, 1, lines=2, length=13),
        Ends(7, 2, norm=True, residual=True, experts=2, modes=5),
        Ends(21, 3, inputs=3, batch=1, learns=False),
        Ends(67, 2, norm=True, residual=True, batch=1, length=33, modes=5),
        Modes(5, experts=2),
        Modes(67, is_complex=False, parts=5, batch=13, modes=1, parts_first=False),
        Latitudes(19, 7, 5, experts=2),
        slow(Ends(6, 5, norm=True, batch=1, length=531, modes=3)),  # a line in two segments
        slow(Ends(131, 1, residual=True, batch=1, modes=131, length=35)),
        slow(Ends(133, 3, norm=True, inputs=67, batch=1, experts=2)),
        slow(Modes(131, batch=33, modes=1, experts=2)),
        slow(Modes(9, learns=False)),
        slow(Latitudes(67, 67, 67)),
        *(
            slow(Ends(width, order, norm, residual=not norm))
            for width, order, norm in itertools.product((1, 17, 63, 64), (1, 2, 3), (False, True))
            if width > 1 or not norm  # with one channel, the norm leaves a gradient of nothing but rounding
        ),
    ],
    ids=str,
)
def test_values_and_gradients_in_the_interpreter(case):
    assert interpreted_error(case) < 1e-5


@pytest.mark.parametrize("width", [5, slow(67)])
def test_a_program_sums_the_weights_gradients_over_several_jobs(monkeypatch, width):
    monkeypatch.setattr("framework.kernels.layer_ends.sizes.PROGRAMS", 4)
    assert interpreted_error(Ends(width, 2, norm=True, experts=2, lines=3, batch=1, length=5, modes=3)) < 1e-5


@pytest.mark.parametrize("precision", ["tf32", "float16"])
@pytest.mark.parametrize(
    "case", [Ends(8, 2, norm=True, batch=1, length=67), slow(Ends(64, 3, True, True)), slow(Modes(33))], ids=str
)
def test_fewer_bits_round_by_as_little_as_they_should(case, precision):
    assert 1e-5 < interpreted_error(case, precision) < 4 * 2**-11


def compiled(case, precision, architecture):
    dtype, tf32 = PRECISIONS[precision]
    with allowing_tf32(tf32), compiled_for(architecture) as kernels:
        results(case, dtype)
    assert [kernel.name for kernel in kernels] == LAUNCHES[type(case)]
    if dtype == torch.float32:
        assert [".tf32.tf32" in kernel.ptx for kernel in kernels] == [tf32] * len(kernels)
    return kernels


PAPER = Ends(64, 2, norm=True, length=64, modes=50, experts=2)


@pytest.mark.parametrize(
    ("case", "precision", "architecture"),
    [
        (PAPER, "tf32", 90),
        (Ends(24, 3, residual=True), "bfloat16", 80),
        (Ends(16, 1), "float32", 80),
        (Modes(64), "tf32", 90),
        (Latitudes(64, 48, 4096, orders=2), "tf32", 80),
    ],
    ids=str,
)
def test_no_register_is_spilled(case, precision, architecture):
    assert_fit(compiled(case, precision, architecture), architecture)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", SHARED_MEMORY)
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    "case",
    [
        # A width is padded to a block of 16, 32 or 64, and its rows are read 16 bytes at a time or value by value.
        *(Ends(width, order, norm=True, residual=True) for width in (64, 63) for order in (3, 2, 1)),
        *(Modes(width) for width in (64, 63)),
        *(Latitudes(9, 5, columns) for columns in (64, 63)),
        *(Ends(width, 3, norm=True, residual=True) for width in (32, 31, 13)),
        Ends(64, 2, inputs=3),
        Ends(40, 2, learns=False),
        Modes(24, is_complex=False),
    ],
    ids=str,
)
def test_no_register_is_spilled_at_widths_to_64(case, precision, architecture):
    assert_fit(compiled(case, precision, architecture), architecture)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", SHARED_MEMORY)
@pytest.mark.parametrize("case", [Ends(128, 2, True, True), Ends(1001, 4, norm=True), Modes(257)], ids=str)
def test_any_width_fits_the_shared_memory(case, architecture):
    assert max(kernel.shared for kernel in compiled(case, "tf32", architecture)) <= SHARED_MEMORY[architecture]

"""On a GPU, the Triton kernels of the spectral layer equal the plain formulas in float64, and can be captured."""

import pytest
import torch

from framework.kernels.layer_ends.operators import enter, leave
from framework.kernels.operators import DEFINITIONS, has_triton
from tests.support.operator_cases import PRECISIONS, Ends, Latitudes, Modes, error_of, results
from tests.support.triton_kernels import allowing_tf32

pytestmark = pytest.mark.gpu
PAPER = Ends(64, 2, norm=True, length=64, modes=50, lines=16, batch=32, experts=2)
WIDE = Ends(131, 2, norm=True, residual=True, length=600, modes=70)


@pytest.fixture(autouse=True)
def by_triton():
    """Each test's results must be Triton's: torch stands in for a kernel that fails its trial."""
    assert has_triton(torch.device("cuda", torch.cuda.current_device()))
    for definition in DEFINITIONS.values():
        definition.proven.faults.clear()
    yield
    faults = [fault for definition in DEFINITIONS.values() for fault in definition.proven.faults.values()]
    assert faults and not any(faults), faults


@pytest.mark.parametrize(
    ("case", "precision", "tolerance"),
    [
        *(
            (case, "float32", 1e-5)
            for case in (Ends(33, 2, True, True), Modes(67, experts=2), Latitudes(67, 35, 70, 2))
        ),
        *((case, "tf32", 2e-3) for case in (PAPER, Modes(64, batch=32, modes=50), Latitudes(64, 48, 256))),
        *((case, "bfloat16", 1e-2) for case in (PAPER, WIDE, Modes(64))),
        (Ends(24, 1, lines=5), "float16", 2e-3),
    ],
    ids=str,
)
def test_values_and_gradients_are_right_and_the_same_each_time(case, precision, tolerance):
    dtype, tf32 = PRECISIONS[precision]
    with allowing_tf32(tf32):
        found, again = (results(case, dtype, "cuda") for _ in range(2))
    assert error_of(found, case, dtype) < tolerance
    assert all(map(torch.equal, found, again))


def test_a_graph_replays_the_ends_on_new_values():
    given = [one.detach().cuda().requires_grad_(one.requires_grad) for one in PAPER.operands(torch.float32)]

    def step():
        out = PAPER(*given)
        return out.detach(), *torch.autograd.grad(out, given[2:], out.detach())

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with allowing_tf32(True), torch.cuda.stream(stream):
        step()
        with torch.cuda.graph(graph, stream=stream):
            replayed = step()
        given[2].detach().normal_()
        graph.replay()
        assert all(map(torch.equal, replayed, step()))


@pytest.mark.slow
def test_a_field_of_more_than_two_billion_values():
    """It takes about 20 GB."""
    case = PAPER._replace(experts=0, lines=1, modes=2)
    analysis, synthesis, line, weight, bias, *maps = (one.detach().cuda() for one in case.operands(torch.bfloat16))

    def last_line(v):
        handed_on, lines = enter(v.requires_grad_(), analysis, True, maps)
        out = leave(handed_on, lines, synthesis, weight, bias, False)
        return out[-1].clone(), torch.autograd.grad(out, v, out.detach())[0][-1].clone()

    with allowing_tf32(True):
        expected = last_line(line.clone())
        found = last_line(line.repeat(2**31 // line.numel() + 1, 1, 1, 1))
    assert all(map(torch.equal, found, expected))

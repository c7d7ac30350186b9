"""SpectralOperator beside neuraloperator's FNO and torch-harmonics' SFNO, less their channel MLPs; GEMM beside FFT."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import torch
from torch import nn
from torch.nn.functional import mse_loss

from data_tools.geometry.domain import Axis, Grid
from framework.bases.selection import basis_for
from framework.bases.waves import transforms_by
from framework.layers.spectral_operator import SpectralOperator
from launchers.commands.bench import measuring
from launchers.commands.bench.measuring import Bench, Step, Times, heading, milliseconds, ratios, row, with_spread

LAYERS = 4
MODES = 16
WIDTHS = (32, 64)
BATCHES = {(1024,): 64, (64, 64): 16, (128, 128): 4, (256, 256): 2, (85, 85): 8, (32, 32, 32): 2}
SPHERES = {(64, 128): 4, (128, 256): 2}
OTHER_SHAPES = {(200,): (1, 48), (32, 32): (1, 32), (96, 160): (4, 24), (24, 40, 20): (1, 32)}  # batch and width
_CHANNELS = 3
_GRID = "legendre-gauss"
_TRANSFORMED_CHANNELS = 32
_TRANSFORMED_POINTS = 2**16
TRANSFORMS = [
    *(((1024,), modes, "periodic") for modes in (64, 128, 256, 512, 1024)),
    *(((8192,), modes, "periodic") for modes in (128, 256, 512)),
    *(((1021,), modes, "periodic") for modes in (256, 1021)),
    *(((1024,), modes, "open") for modes in (256, 512, 1024)),
    *(((256, 256), modes, "periodic") for modes in (64, 128, 256)),
    *(((512, 512), modes, "periodic") for modes in (128, 256, 512)),
]


def _compare(bench: Bench, models: Mapping[str, nn.Module], shape: Sequence[int]) -> tuple[Times, list[str]]:
    """Train the models in turns on noise of this shape. Return their times, and the cells of their row."""
    given, target = torch.randn(2, *shape, device=bench.device)
    steps = {}
    for name, model in models.items():
        model.to(bench.device)
        steps[name] = measuring.training_step(model, lambda model=model: mse_loss(model(given), target))  # type: ignore[misc]
    times = bench.in_turns(steps)
    costs = {name: measuring.cost_of(models[name], step) for name, step in steps.items()}
    ours = [name for name in times if name != "peer"]
    return times, [
        " / ".join(map(milliseconds, times.values())),
        *(with_spread(ratios(times["peer"], times[name])) for name in ours),
        " / ".join(measuring.megabytes(memory) for memory, _ in costs.values()),
        " / ".join(f"{costs[name][1] / statistics.median(times[name]) / bench.gemm_peak:.0%}" for name in ours),
    ]


def fno_cases(bench: Bench) -> list[tuple[tuple[int, ...], int, int]]:
    """The grid, the batch and the width of each comparison with neuraloperator."""
    batches: Mapping[tuple[int, ...], int] = {(16, 16): 2} if bench.is_quick else BATCHES
    return [(space, batch, width) for space, batch in batches.items() for width in WIDTHS]


def fno_models(space: Sequence[int], width: int) -> dict[str, nn.Module]:
    """neuraloperator's FNO, and SpectralOperator at orders 1 and 2."""
    from neuralop.models import FNO

    modes = (MODES,) * len(space)
    return {
        "peer": FNO(modes, 1, 1, hidden_channels=width, n_layers=LAYERS, use_channel_mlp=False),
        "order 1": SpectralOperator(1, 1, width=width, modes=modes, layers=LAYERS),
        "order 2": SpectralOperator(1, 1, width=width, modes=modes, layers=LAYERS, order=2, norm=True),
    }


def fno(bench: Bench) -> Iterator[str]:
    """Yield the table of SpectralOperator at orders 1 and 2 beside neuraloperator's FNO, on grids of each size."""
    gains: dict[str, list[float]] = {"order 1": [], "order 2": []}
    speeds = ["ms: peer / order 1 / order 2", "order 1, ×", "order 2, ×"]
    yield heading("grid, batch", "width", *speeds, "MB", "of GEMM peak")
    for space, batch, width in fno_cases(bench):
        times, cells = _compare(bench, fno_models(space, width), (batch, 1, *space))
        for name, some in gains.items():
            some.append(statistics.median(ratios(times["peer"], times[name])))
        yield row(f"{'×'.join(map(str, space))}, {batch}", width, *cells)
    for label, summary in (("geometric mean", statistics.geometric_mean), ("slowest", min)):
        yield row(f"**{label}**", "", "", *(f"**{summary(some):.2f}**" for some in gains.values()), "", "")


@torch.no_grad()
def inference(bench: Bench) -> Iterator[str]:
    """Yield the table of forward passes with no gradient, on other shapes than those of training."""
    from neuralop.models import FNO

    yield heading("grid, batch", "width", "ms: peer / order 1 / order 2", "order 1, ×", "order 2, ×")
    for space, (batch, width) in {(16, 12): (1, 8)}.items() if bench.is_quick else OTHER_SHAPES.items():
        modes = (12,) * len(space)
        ours = partial(SpectralOperator, _CHANNELS, _CHANNELS, width=width, modes=modes, layers=LAYERS)
        peer = FNO(modes, _CHANNELS, _CHANNELS, hidden_channels=width, n_layers=LAYERS, use_channel_mlp=False)
        given = torch.randn(batch, _CHANNELS, *space, device=bench.device)
        models = {"peer": peer, "order 1": ours(), "order 2": ours(order=2, norm=True)}
        steps = {name: partial(model.to(bench.device).eval(), given) for name, model in models.items()}
        times = bench.in_turns(steps, 3 * bench.rounds)
        gains = (with_spread(ratios(times["peer"], times[name])) for name in ("order 1", "order 2"))
        each = " / ".join(map(milliseconds, times.values()))
        yield row(f"{'×'.join(map(str, space))}, {batch}", width, each, *gains)


def sfno(bench: Bench) -> Iterator[str]:
    """Yield the table of SpectralOperator beside torch-harmonics' SFNO, on spheres of each size."""
    from torch_harmonics.examples.models import SphericalFourierNeuralOperator

    yield heading("grid, batch", "degrees", "width", "ms: peer / opmix", "×", "MB", "of GEMM peak")
    for space, batch in {(8, 16): 2}.items() if bench.is_quick else SPHERES.items():
        for width in WIDTHS:
            degrees = space[0] // 2
            sizes = {"scale_factor": 1, "in_chans": 1, "out_chans": 1, "embed_dim": width, "num_layers": LAYERS}
            peer = SphericalFourierNeuralOperator(space, _GRID, use_mlp=False, hard_thresholding_fraction=0.5, **sizes)
            ours = SpectralOperator(1, 1, width=width, modes=(degrees,) * 2, layers=LAYERS, sphere=_GRID)
            _, cells = _compare(bench, {"peer": peer, "opmix": ours}, (batch, 1, *space))
            yield row(f"{'×'.join(map(str, space))}, {batch}", degrees, width, *cells)


def _round_trip(method: str | None, grid: Grid, modes: int, field: torch.Tensor) -> Step:
    """A step that analyses and synthesises the field, forwards and backwards."""
    with transforms_by(method):
        basis = basis_for(grid, modes, field)
    return lambda: torch.autograd.grad(basis.synthesise(basis.analyse(field)), field, field.detach())


def transforms(bench: Bench) -> Iterator[str]:
    """Yield the table of a transform's time by GEMM, by FFT and by the rule's choice, for each case."""
    yield heading("grid", "modes", "GEMM, ms", "FFT, ms", "the rule's, ms", "of the FFT's")
    for shape, modes, boundary in [((16,), 4, "open")] if bench.is_quick else TRANSFORMS:
        grid = Grid(tuple(Axis(str(number), size, boundary=boundary) for number, size in enumerate(shape)))
        batch = max(_TRANSFORMED_POINTS // grid.area_shares().size, 1)
        field = torch.randn(*shape, batch, _TRANSFORMED_CHANNELS, device=bench.device, requires_grad=True)
        steps = {str(method): _round_trip(method, grid, modes, field) for method in ("gemm", "fft", None)}
        times = bench.in_turns(steps, max(bench.rounds // 3, 1), warm_up=1)
        share = statistics.median(times["None"]) / statistics.median(times["fft"])
        yield row(f"{'×'.join(map(str, shape))}, {boundary}", modes, *map(milliseconds, times.values()), f"{share:.2f}")

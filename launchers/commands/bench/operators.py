"""SpectralOperator beside neuraloperator's FNO and torch-harmonics' SFNO, each without its channel MLP."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec

import torch
from torch import nn
from torch.nn.functional import mse_loss

from framework.layers.spectral_operator import SpectralOperator
from launchers.commands.bench import measuring
from launchers.commands.bench.measuring import Bench, Times, heading, ratios, row

_NEEDS_PEERS = "This needs neuraloperator. In opmix's folder, run: pip install '.[peers]'"
LAYERS = 4
MODES = 16
WIDTHS = (32, 64)
BATCHES = {(1024,): 64, (64, 64): 16, (128, 128): 4, (256, 256): 2, (85, 85): 8, (32, 32, 32): 2}
SPHERES = {(64, 128): 4, (128, 256): 2}
OTHER_SHAPES = {(200,): (1, 48), (32, 32): (1, 32), (96, 160): (4, 24), (24, 40, 20): (1, 32)}  # batch and width
_CHANNELS = 3
_GRID = "legendre-gauss"


def _compare(
    bench: Bench, models: Mapping[str, nn.Module], shape: Sequence[int], peak: float
) -> tuple[Times, list[str]]:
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
        " / ".join(map(measuring.milliseconds, times.values())),
        *(measuring.with_spread(ratios(times["peer"], times[name])) for name in ours),
        " / ".join(measuring.megabytes(memory) for memory, _ in costs.values()),
        " / ".join(f"{costs[name][1] / statistics.median(times[name]) / peak:.0%}" for name in ours),
    ]


def fno(bench: Bench, peak: float) -> Iterator[str]:
    """Yield the table of SpectralOperator at orders 1 and 2 beside neuraloperator's FNO, on grids of each size."""
    if find_spec("neuralop") is None:
        yield _NEEDS_PEERS
        return
    from neuralop.models import FNO

    gains: dict[str, list[float]] = {"order 1": [], "order 2": []}
    speeds = ["ms: peer / order 1 / order 2", "order 1, ×", "order 2, ×"]
    yield heading("grid, batch", "width", *speeds, "MB", "of GEMM peak")
    for space, batch in {(16, 16): 2}.items() if bench.is_quick else BATCHES.items():
        for width in WIDTHS:
            modes = (MODES,) * len(space)
            models = {
                "peer": FNO(modes, 1, 1, hidden_channels=width, n_layers=LAYERS, use_channel_mlp=False),
                "order 1": SpectralOperator(1, 1, width=width, modes=modes, layers=LAYERS),
                "order 2": SpectralOperator(1, 1, width=width, modes=modes, layers=LAYERS, order=2, norm=True),
            }
            times, cells = _compare(bench, models, (batch, 1, *space), peak)
            for name, some in gains.items():
                some.append(statistics.median(ratios(times["peer"], times[name])))
            yield row(f"{'×'.join(map(str, space))}, {batch}", width, *cells)
    for label, summary in (("geometric mean", statistics.geometric_mean), ("slowest", min)):
        yield row(f"**{label}**", "", "", *(f"**{summary(some):.2f}**" for some in gains.values()), "", "")


@torch.no_grad()
def inference(bench: Bench, peak: float) -> Iterator[str]:
    """Yield the table of forward passes with no gradient, on other shapes than those of training."""
    if find_spec("neuralop") is None:
        yield _NEEDS_PEERS
        return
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
        gains = (measuring.with_spread(ratios(times["peer"], times[name])) for name in ("order 1", "order 2"))
        each = " / ".join(map(measuring.milliseconds, times.values()))
        yield row(f"{'×'.join(map(str, space))}, {batch}", width, each, *gains)


def sfno(bench: Bench, peak: float) -> Iterator[str]:
    """Yield the table of SpectralOperator beside torch-harmonics' SFNO, on spheres of each size."""
    from torch_harmonics.examples.models import SphericalFourierNeuralOperator

    yield heading("grid, batch", "degrees", "width", "ms: peer / opmix", "×", "MB", "of GEMM peak")
    for space, batch in {(8, 16): 2}.items() if bench.is_quick else SPHERES.items():
        for width in WIDTHS:
            degrees = space[0] // 2
            sizes = {"scale_factor": 1, "in_chans": 1, "out_chans": 1, "embed_dim": width, "num_layers": LAYERS}
            peer = SphericalFourierNeuralOperator(space, _GRID, use_mlp=False, hard_thresholding_fraction=0.5, **sizes)
            ours = SpectralOperator(1, 1, width=width, modes=(degrees,) * 2, layers=LAYERS, sphere=_GRID)
            _, cells = _compare(bench, {"peer": peer, "opmix": ours}, (batch, 1, *space), peak)
            yield row(f"{'×'.join(map(str, space))}, {batch}", degrees, width, *cells)

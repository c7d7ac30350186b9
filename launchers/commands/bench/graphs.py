"""A training step of SpectralOperator beside neuraloperator's FNO: each run eagerly, and replayed as a CUDA graph."""

import copy
import statistics
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from framework.replay.graphs import has_graphs
from launchers.commands.bench.measuring import Bench, Step, Times, heading, ratios, row, training_step
from launchers.commands.bench.operators import fno_cases, fno_models

ORDERS = (1, 2)
# Each compares a way to run opmix with a way to run its peer.
COMPARISONS = (("eager", "eager"), ("graph", "eager"), ("graph", "graph"))
HEADING = heading(
    *("grid, batch", "width", "eager, ms: peer / order 1 / order 2", "graph, ms"),
    *(f"{ours} over {theirs}, ×" for ours, theirs in COMPARISONS),
)
STEPS_BEFORE_CAPTURE = 2  # which build tables, plans, kernels and the optimiser's state
_IN_A_ROW = 10  # steps of one timing on a GPU, so that the host runs ahead as it does in training


def graphs(bench: Bench) -> Iterator[str]:
    """Yield the table of all the cases. A CPU has no graphs, so their cells stay empty."""
    yield HEADING
    gains = []
    for case in fno_cases(bench):
        times = times_of(bench, *case)
        gains.append(gains_in(times))
        yield row_of(*case, times)
    means = {key: statistics.geometric_mean(one[key] for one in gains) for key in gains[0]}
    yield row("**geometric mean**", "", "", "", *_gain_cells(means))


def times_of(bench: Bench, space: Sequence[int], batch: int, width: int) -> Times:
    """The seconds of a step in each round, under names such as "peer, eager" and "order 2, graph"."""
    models = {name: model.to(bench.device) for name, model in fno_models(space, width).items()}
    given, target = torch.randn(2, batch, 1, *space, device=bench.device)
    steps = {}
    for name, model in models.items():
        steps[f"{name}, eager"] = training_step(model, partial(_loss, model, given, target))
        if has_graphs(bench.device):
            steps[f"{name}, graph"] = captured_step(copy.deepcopy(model), given, target)
    count = _IN_A_ROW if has_graphs(bench.device) else 1
    times = bench.in_turns({name: partial(_repeat, step, count) for name, step in steps.items()}, warm_up=1)
    return {name: [seconds / count for seconds in rounds] for name, rounds in times.items()}


def captured_step(model: nn.Module, given: Tensor, target: Tensor) -> Step:
    """Take a few steps of training, and return the replay of one more: forward, backward and AdamW."""
    step = training_step(model, partial(_loss, model, given, target), capturable=True)
    backend = torch.get_device_module(given.device)
    backend.synchronize()
    with backend.stream(backend.Stream()):  # a backward pass that had used the default stream could not be captured
        _repeat(step, STEPS_BEFORE_CAPTURE)
    graph = backend.CUDAGraph()
    with backend.graph(graph):
        step()
    return partial(_replay, graph, step)


def gains_in(times: Times) -> dict[tuple[tuple[str, str], int], float]:
    """How many times as fast opmix is, by the comparison and the order."""
    return {
        ((ours, theirs), order): statistics.median(ratios(times[f"peer, {theirs}"], times[f"order {order}, {ours}"]))
        for ours, theirs in COMPARISONS
        for order in ORDERS
        if f"order {order}, {ours}" in times
    }


def row_of(space: Sequence[int], batch: int, width: int, times: Times) -> str:
    """The table's row of one case."""
    medians = {name: f"{1e3 * statistics.median(rounds):.3g}" for name, rounds in times.items()}
    each = (" / ".join(text for name, text in medians.items() if name.endswith(way)) for way in ("eager", "graph"))
    return row(f"{'×'.join(map(str, space))}, {batch}", width, *each, *_gain_cells(gains_in(times)))


def _gain_cells(gains: dict[tuple[tuple[str, str], int], float]) -> list[str]:
    return [" / ".join(f"{gain:.2f}" for (own, _), gain in gains.items() if own == one) for one in COMPARISONS]


def _loss(model: nn.Module, given: Tensor, target: Tensor) -> Tensor:
    return mse_loss(model(given), target)


def _repeat(step: Step, count: int) -> None:
    for _ in range(count):
        step()


def _replay(graph: torch.cuda.CUDAGraph, step: Step) -> None:
    """Replay a graph. Its `step` is held only because that owns the weights and the state which the graph changes."""
    graph.replay()

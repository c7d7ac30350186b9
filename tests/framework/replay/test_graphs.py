"""Graphs against the work itself, on the pretend device and on a GPU."""

import weakref

import pytest
import torch

from framework.replay.graphs import Graphs
from framework.replay.hazards import Hazards, note_hazard
from tests.support.devices import DEVICES, outcomes_on


def accumulating(device):
    """Two shapes in turn, of work that changes a tensor which outlives it."""
    graphs, calls = Graphs(device), []
    total = torch.zeros((), device=device)

    def work(values, power):
        calls.append(1)
        total.add_(values.sum())
        return {"powers": values**power}

    results = [graphs.run("work", work, torch.full((1 + n % 2,), float(n)).to(device), 2) for n in range(12)]
    return [[one["powers"].tolist() for one in results], float(total), len(calls), graphs.refusals]


def frozen(device, changes_at):
    """Work that depends on a number in Python, which a graph cannot follow."""
    graphs = Graphs(device)
    ones = torch.ones(1, device=device)
    results = [graphs.run("work", lambda x, n=n: x * (1 + (n >= changes_at)), ones) for n in range(26)]
    return [[float(one) for one in results], [one.reason for one in graphs.refusals]]


def freed(device):
    """Whether a table outlives its cache, once a graph reads it."""
    graphs, cache = Graphs(device), [torch.ones(3, device=device)]
    table = weakref.ref(cache[0])
    for _ in range(2):
        graphs.run("work", lambda x: x * cache[0], torch.ones(3, device=device))
    cache.clear()
    return table() is not None


def failing(device):
    """Work that waits for the device only while it is captured, where nothing could foresee it."""
    graphs, calls = Graphs(device), []

    def work(values):
        calls.append(1)
        return values * float(values.sum()) if len(calls) == 3 else 2 * values

    results = [float(graphs.run("work", work, torch.full((1,), float(n)).to(device))) for n in range(5)]
    return [results, [one.reason for one in graphs.refusals]]


HAZARDS = {
    "item": lambda x: x * x.sum().item(),
    "branch": lambda x: x if x.sum() > 0 else -x,
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
    "to the host": lambda x: x.cpu(),
    "from the host": lambda x: x * torch.ones(2).to(x),
    "a number from the host": lambda x: x * torch.as_tensor(2.0).to(x),
    "a list": lambda x: x * x.new_tensor([1.0, 2.0]),
    "a solver": lambda x: torch.linalg.eigh(x),
    "in Python": lambda x: note_hazard("it reads the clock"),
}


def hazards(device):
    found = {}
    harmless = {"harmless": lambda x: (2 * x.sum() + x @ x)[torch.arange(2, device=device)] * torch.tensor(3.0)}
    for name, work in (HAZARDS | harmless).items():
        values = torch.eye(2).to(device)
        with Hazards(device) as watching:
            work(values)
        found[name] = watching.found
    return found


@pytest.fixture(scope="module", params=DEVICES)
def outcomes(request):
    cases = {name: [name, {}] for name in ("accumulating", "freed", "hazards", "failing")}
    cases |= {f"frozen {turn}": ["frozen", {"changes_at": turn}] for turn in (2, 10)}
    return outcomes_on(request.param, __file__, cases)


def test_replays_give_what_the_work_gives_without_calling_it(outcomes):
    results, total, calls, refusals = outcomes["accumulating"]
    assert results == [[n**2] * (1 + n % 2) for n in range(12)] and total == sum(n * (1 + n % 2) for n in range(12))
    assert calls == 2 * 4 and not refusals  # built, watched, captured and compared


def test_a_graph_that_has_frozen_a_number_is_dropped_before_its_result_is_used(outcomes):
    results, (refusal,) = outcomes["frozen 2"]
    assert results == [1, 1] + [2] * 24 and "in use 3 its replay gave another result" in refusal


def test_a_graph_is_compared_again_later(outcomes):
    results, (refusal,) = outcomes["frozen 10"]
    assert results[-3:] == [2] * 3 and "in use 24" in refusal


def test_a_graph_keeps_the_tables_that_it_reads(outcomes):
    assert outcomes["freed"]


def test_after_a_failed_capture_the_work_goes_on_plainly(outcomes):
    results, (refusal,) = outcomes["failing"]
    assert results == [0, 2, 4, 6, 8] and "its capture failed" in refusal


def test_each_hazard_is_found_and_nothing_else(outcomes):
    assert [name for name, found in outcomes["hazards"].items() if found] == list(HAZARDS)

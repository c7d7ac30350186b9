"""The corpus is solved in batches, on any device, and a trajectory does not depend on the others in its batch."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special

from data_tools.loading.sampler import read_ahead
from data_tools.loading.source import BatchSettings, Turn
from data_tools.solvers.corpus import corpus_family, formulas
from data_tools.solvers.corpus.arrays import HOST, Arrays
from data_tools.solvers.corpus.box import Box
from data_tools.solvers.corpus.conservation import Gas, LawRequest
from data_tools.solvers.corpus.equation import CorpusEquation
from data_tools.solvers.corpus.integration import EquationRequest
from data_tools.solvers.corpus.random_equations import RandomEquations
from data_tools.solvers.corpus.random_flows import RandomFlows
from data_tools.solvers.corpus.random_shocks import RandomShocks
from data_tools.sources import solving_ahead
from data_tools.sources.generation import SolvedSource, solve
from tests.support.data import generated
from tests.support.devices import DEVICES, outcomes_on
from tests.support.integrating import relative_error

BRIEF = {"given_frames": 2, "frames": 3}
FAMILIES = {
    "lines": RandomEquations(16, dimensions=1, fields=2, static=True, forcing=True, longest_stride=2, **BRIEF),
    "walled planes": RandomEquations(8, fields=1, walls=1, **BRIEF),
    "shocks": RandomShocks(10, fields=1, **BRIEF),
    "flows": RandomFlows(8, obstacles=True, **BRIEF),
}
# These are quick to solve, and the first draw of each first one is rejected, but for the shocks.
SEEDS = {"lines": [26, 6], "walled planes": [14, 3, 5], "shocks": [3, 6, 7, 9], "flows": [5]}


def solved(family, seeds, device="cpu"):
    with mock.patch.object(corpus_family, "_FEWEST_POINTS_ON_A_DEVICE", 0):
        return solve(family, [{}] * len(seeds), [np.array([seed, 0]) for seed in seeds], str(device))


def closed_forms():
    """Requests on one line with different terms, fields, steps and frames, and the exact frames of each."""
    box = Box(64, ["periodic"])
    x, k, zero = np.arange(64), 2 * np.pi / 64, np.zeros_like(box.wavenumber, complex)
    wave = np.sin(3 * k * x + 1)[None]

    def request(linear, terms, start, *more):
        return EquationRequest(CorpusEquation(box, np.array(linear, complex), terms), start, *more)

    y = x[:, None] + np.linspace(-60, 60, 4001)
    exponent = (x[:, None] - y) ** 2 / (2 * 15) + (1 - np.cos(k * y)) / k
    cole_hopf = (special.softmax(-exponent / 2, axis=1) * (x[:, None] - y) / 15).sum(1)
    burgers = formulas.product_flux.term(6, gains=[[0.5]], partners=[[0]])
    yield request([[-(box.wavenumber**2)]], [burgers], np.sin(k * x)[None], 1, 14), cole_hopf[None, None]

    phases = 3 * k * np.arange(1, 9)[:, None, None]
    standing = np.concatenate([np.cos(phases) * wave, -3 * k * np.sin(phases) * wave], axis=1)
    yield request([[zero, zero + 1], [-(box.wavenumber**2), zero]], [], np.concatenate([wave, 0 * wave]), 8), standing

    cosine = formulas.moving_source.term(
        9, gains=[1.0], patterns=np.concatenate([wave, 0 * wave]), frequencies=[1.0, 0]
    )
    yield request([[zero]], [cosine], 0 * wave, 3, 2), np.sin(np.arange(3, 6))[:, None, None] * wave

    growing = [[zero + 1]], [], wave
    yield request(*growing, 2, 0, 12), np.exp([1, 2])[:, None, None] * wave  # it passes its bound only after its end
    yield request(*growing, 3, 0, 12), None


def errors_from_closed_forms(device):
    requests, truths = zip(*closed_forms(), strict=True)
    found = EquationRequest.solve(requests, Arrays(device))
    assert [frames is None for frames in found] == [truth is None for truth in truths]
    return [float(relative_error(*pair)) for pair in zip(found, truths, strict=True) if pair[1] is not None]


def differences_from_the_cpu(device, name, seeds):
    torch.backends.cuda.matmul.allow_tf32 = True  # as train.precision=tf32 sets it
    pairs = zip(solved(FAMILIES[name], seeds, device), solved(FAMILIES[name], seeds), strict=True)
    return [float(abs(found[part] - wanted[part]).max()) for found, wanted in pairs for part in wanted]


def launches_and_reads(device, copies):
    from tests.support.pretend_device import kernels, reads

    kernels.clear(), reads.clear()
    EquationRequest.solve([request for request, _ in closed_forms()] * copies, Arrays(device))
    return [kernels.total(), reads.total()]


@pytest.fixture(scope="module", params=DEVICES)
def on_device(request):
    more = [] if request.param == "pretend" else list(range(27, 35))
    cases = {name: ("differences_from_the_cpu", {"name": name, "seeds": SEEDS[name] + more}) for name in FAMILIES}
    cases["closed forms"] = ("errors_from_closed_forms", {})
    if request.param == "pretend":
        cases |= {f"{copies} copies": ("launches_and_reads", {"copies": copies}) for copies in (1, 20)}
    return outcomes_on(request.param, __file__, cases)


def test_unlike_equations_in_one_batch_have_their_exact_solutions():
    burgers, *linear = errors_from_closed_forms(torch.device("cpu"))
    assert burgers < 1e-4 and max(linear) < 1e-5


def test_they_have_them_on_a_device_too(on_device):
    burgers, *linear = on_device["closed forms"]
    assert burgers < 1e-4 and max(linear) < 1e-5


@pytest.mark.parametrize("name", FAMILIES)
def test_a_device_solves_the_trajectories_of_the_cpu(on_device, name):
    assert 0 < max(on_device[name]) < 1e-3


@pytest.mark.parametrize("on_device", ["pretend"], indirect=True)
def test_a_hundred_equations_take_the_launches_of_five_and_two_reads(on_device):
    assert on_device["20 copies"] == on_device["1 copies"]
    assert on_device["1 copies"][1] == 2


@pytest.mark.parametrize("name", FAMILIES)
def test_a_trajectory_is_the_same_alone_and_in_a_batch_even_if_it_is_drawn_again(name):
    family, seeds = FAMILIES[name], [*SEEDS[name], 0, 1, 11, 18, 32]
    simulation = type(family).simulation
    with mock.patch.object(type(family), "simulation", autospec=True, side_effect=simulation) as attempts:
        together = solved(family, seeds)
    assert attempts.call_count > len(seeds) or name == "shocks", "some draws must be rejected"
    for seed, found in zip(seeds, together, strict=True):
        assert_allclose(found["fields"], solved(family, [seed])[0]["fields"], atol=1e-6)


def test_a_gas_that_breaks_down_leaves_the_others_in_its_batch_alone():
    gas = Gas(1.4, is_ideal=True)
    primitive = 1 + np.random.default_rng(0).random((4, 6, 6))
    sound = LawRequest(gas, gas.conserved(primitive), ["edge", "symmetric"], 2.0, frames=3, unseen=1)
    primitive[-1, 0, 0] = -1  # a pressure
    with np.errstate(invalid="ignore"):
        broken, beside = LawRequest.solve([replace(sound, start=gas.conserved(primitive)), sound], HOST)
    assert broken is None
    assert_allclose(beside, LawRequest.solve([sound], HOST)[0], atol=1e-6)


def test_a_block_is_solved_once_for_all_its_turns_and_holds_each_turns_own_windows(tmp_path, monkeypatch):
    family = RandomEquations(16, dimensions=1, fields=1, **BRIEF)
    source = SolvedSource(family, generated(family, tmp_path), uses=2)
    monkeypatch.setattr("data_tools.sources.generation.draws_at_once", lambda *_: 3)  # as on a GPU
    turns = [Turn(0, number, BatchSettings(1, 3, 1)) for number in range(4, 12)]
    windows = [source.windows(*turn, 1, 1) for turn in turns]
    with mock.patch("data_tools.sources.generation.solve", side_effect=solve) as solver, ThreadPoolExecutor(4) as pool:
        read = list(pool.map(lambda turn, own: source.read_slots(turn, own, [2, 1], "cpu"), turns, windows))
    assert [len(call.args[2]) for call in solver.call_args_list] == [6, 6]
    for found, own in zip(read, windows, strict=True):
        assert_allclose([one.fields for one in found], [source.read(own[slot]).fields for slot in (2, 1)], atol=1e-6)


def test_the_readers_keep_as_many_steps_ready_as_they_are_asked_to():
    has_read_far = threading.Event()

    def read(step):
        if step == 9:
            has_read_far.set()
        return step or has_read_far.wait(60)  # the first step is slow, and the other reader goes on

    assert list(read_ahead(read, range(12), readers=2, depth=10)) == [True, *range(1, 12)]


def windows_beside_a_capture(device, folder):
    """How far a reader's windows are from the CPU's, if it solves them while another thread captures a graph."""
    family = RandomEquations(16, fields=1, **BRIEF)
    source = SolvedSource(family, generated(family, Path(folder)))
    assert source.steps_ahead(str(device)) == solving_ahead.STEPS_AHEAD
    turn = Turn(0, 0, BatchSettings(1, 4, 1))
    windows = source.windows(*turn, 1, 1)
    values, graph = torch.zeros(1, device=device), torch.cuda.CUDAGraph()
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph, capture_error_mode="thread_local"):
        values += 1
        found = pool.submit(source.read_slots, turn, windows, range(4), str(device)).result()
    graph.replay()
    assert values.item() == 1
    return [
        float(abs(one.fields - source.read(window).fields).max()) for one, window in zip(found, windows, strict=True)
    ]


@pytest.mark.gpu
def test_a_reader_solves_on_the_gpu_while_a_graph_is_captured(tmp_path):
    errors = outcomes_on("cuda", __file__, {"errors": ("windows_beside_a_capture", {"folder": tmp_path})})["errors"]
    assert 0 < max(errors) < 1e-3

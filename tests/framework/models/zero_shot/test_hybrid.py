"""The network, when it is told an equation's change in each step."""

import itertools
import sys
from dataclasses import replace

import numpy as np
import torch

import opmix
from framework.models.zero_shot.hybrid import hybrid
from tests.support.shared import problem_of_history

GIVEN, STEPS = 10, 6


def test_the_network_adds_what_a_partial_equation_leaves():
    """The equation knows only a shift by seven cells, which the network cannot read. It lacks the decay."""
    start = np.fft.irfft(np.random.default_rng(0).standard_normal((14, 2)) @ [1, 1j], 48)
    truth = torch.tensor(np.stack([0.93**n * np.roll(start, 7 * n) for n in range(GIVEN + STEPS)]))[
        None, :, None
    ].float()
    model = opmix.load("opmix-base").requires_grad_(False)
    problem = replace(problem_of_history(model, truth[:, :GIVEN], opmix.Grid([opmix.Axis("x", 48)])), effort=0)

    def network(posed):
        return model.frames_after(posed, sys.maxsize, model.prepare(posed))

    def error(frames):
        return (problem.physical(torch.stack(list(itertools.islice(frames, STEPS)))) - truth[:, GIVEN:]).norm()

    shifted = (problem.persistence().roll(7 * n, 0) for n in itertools.count(1))
    guided = error(hybrid(problem, lambda frame, number: frame.roll(7, 0) - frame, network))
    assert guided < 0.5 * min(error(network(problem)), error(shifted))

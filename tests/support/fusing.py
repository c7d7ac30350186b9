"""Experts whose forecasts are known, and a small zero-shot mixture."""

import itertools
from dataclasses import replace

import torch

from framework.inference.forecaster import as_forecaster
from framework.models.zero_shot.experts import LISTED
from framework.models.zero_shot.fusion import FusedRollout
from framework.models.zero_shot.gate import Gate
from framework.models.zero_shot.model import ZeroShotMixture
from framework.models.zero_shot.panel import Rollouts
from tests.support.shared import shared_model


def zero_shot_model(toys, **changes):
    """With the weights of a stirred `shared_model`, and the gate's rule."""
    shared = shared_model(toys, stir=0.02, **changes)
    settings = replace(shared.settings, forecaster=shared.settings.forecaster | {"_target_": "zero_shot"})
    model = as_forecaster(ZeroShotMixture(settings, list(shared.families.values()), passes=2, terms=2))
    model.load_state_dict(shared.state_dict())
    return model.eval().requires_grad_(False)


def starting(**experts):
    """Starts these experts, by name, and the two fallbacks."""
    experts |= {name: LISTED[name].expert for name in ("mean", "persistence")}

    def start(name, problem, earlier):
        return Rollouts(lambda: experts[name](problem), experts[name](earlier)) if name in experts else None

    return start


def erring(truth, error):
    """The expert that forecasts `truth[time] + error(time, lead)`. `truth` is (time, *space, batch, field)."""

    def expert(problem):
        window = problem.view.window
        return (truth[time] + error(time, time - window + 1) for time in itertools.count(window))

    return expert


def fused(problem, steps, gate=None, **experts):
    """The fused frames, and the `Fusion` of each."""
    fusions = []
    problem = replace(problem, on_fusion=lambda step, fusion: fusions.append(fusion))
    rollout = FusedRollout(problem, starting(**experts), gate or Gate.from_json({}))
    return torch.stack([rollout.next_frame(step, problem.persistence()) for step in range(steps)]), fusions

"""A training step of each built-in model is captured as a graph, and replayed on other data."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch

from data_tools.format.dataset import open_dataset
from data_tools.loading.batches import Batch
from framework.bases.calculus import all_modes
from framework.bases.tracing import without_reads
from framework.layers.initialisation import allocate, initialise
from framework.models import gaps
from framework.models.continuous.equation import Equation, Term
from framework.models.model import meta_model
from framework.models.problem import Problem, Supervision
from framework.models.terms import Factor, Form, product_of
from framework.replay.graphs import Graphs
from framework.replay.hazards import Hazards
from framework.training.counting import CostCounter
from framework.training.losses import losses_over_persistence
from tests.support.backbones import BACKBONES
from tests.support.devices import DEVICES, outcomes_on
from tests.support.equations import write_equation
from tests.support.models import SHARED, WHOLE_SHARED, family_specs, model_settings

LIMITED = WHOLE_SHARED | {"forecaster": WHOLE_SHARED["forecaster"] | {"partners": 1}, "experts": 1}
CASES = {
    "shared": ("box", LIMITED | {"conserve": ["a"], "positive": ["a"]}),
    "shared, on the sphere": ("globe", WHOLE_SHARED),
    "shared, with gaps": ("torus", SHARED),
    "continuous": ("box", {"forecaster": {"_target_": "continuous"}}),
    "dyad": ("box", {"forecaster": {"_target_": "dyad", "layers": 1}}),
    "dpot": ("box", {"width": 8, "forecaster": {"_target_": "dpot", "layers": 1, "heads": 2, "patch": 2}}),
    "informer": ("pendulum", {"width": 8, "forecaster": {"_target_": "informer", "horizon": 2, "heads": 2}}),
    "moirai_moe": (
        "pendulum",
        {"width": 8, "forecaster": {"_target_": "moirai_moe", "layers": 1, "heads": 2, "patch": 2, "routes": 3}},
    ),
}
MIXTURES = {name: ("box", {"backbone": backbone, "width": 8, "experts": 1}) for name, backbone in BACKBONES.items()}


def built(toys, family, settings):
    model = meta_model(model_settings(**settings), family_specs(toys, [family]))
    allocate(model)
    initialise(model, 0)
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.02 * torch.randn(weight.shape, generator=generator)
    if model.takes_any_step:
        forms = Form("laplacian", power=1), product_of(Factor(0), Factor(0, 0)), Form("source", power=1)
        by_field = (0.1,) * len(model.views[0].description.fields)
        terms = tuple(Term(0, form, value=0.01) for form in forms)
        equation = Equation(
            terms, all_modes(model.views[0].domain), 2, memory=by_field, misfit=by_field, errors=by_field
        )
        model.adopt({family: equation.to_json()})
    return model


def step_and_batches(device, toys, family, settings, has_gaps=False):
    """The gradient of a step, as a function of a batch's tensors; and four such batches."""
    model = built(toys, family, settings).to(device)
    view = model.views[0]
    dataset = open_dataset(toys / family, "id")
    fields, *others = map(torch.from_numpy, list(vars(Batch.of(list(dataset)[:2], dataset.description)).values())[:4])
    fields = fields[:, : view.window + 1]

    def step(*tensors):
        problem = Problem.of_tensors(view, tensors, view.domain, has_gaps)
        truth = problem.targets()
        frames = model(replace(problem, lesson=Supervision(truth, None, None)), 1).frames
        loss = losses_over_persistence(frames, truth, problem.persistence(), view.domain, has_gaps=has_gaps).mean()
        gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    noises = torch.randn(4, *fields.shape, generator=torch.Generator().manual_seed(0))
    noisy = (fields + 0.1 * noises).masked_fill(has_gaps & (noises > 1.5), torch.nan)
    return step, [[tensor.to(device) for tensor in (one, *others)] for one in noisy]


@pytest.mark.parametrize("name", ["shared", *(pytest.param(name, marks=pytest.mark.slow) for name in MIXTURES)])
def test_a_second_step_neither_reads_the_device_nor_copies_to_it(name, toys):
    device = torch.device("meta")
    step, batches = step_and_batches(device, toys, *(CASES | MIXTURES)[name])
    with without_reads(), CostCounter():  # which remembers shapes, and so makes the second run quick
        step(*batches[0])
        with Hazards(device) as hazards:
            step(*batches[1])
    assert hazards.used and not hazards.found


def replayed(device, toys, name):
    """Why no graph was taken, if none was; whether the last run was a replay; and how far that is from the step."""
    step, (*earlier, last) = step_and_batches(device, Path(toys), *CASES[name], has_gaps="gaps" in name)
    graphs, watched = Graphs(device), mock.Mock(wraps=step)
    with mock.patch.multiple(gaps, _MOST_STEPS=2, _MOST_SMOOTHING_STEPS=2):
        with without_reads():
            for batch in earlier:
                graphs.run("step", watched, *batch)
            watched.reset_mock()
            found = graphs.run("step", watched, *last)
        expected = step(*last)  # which may read the device, and skip work
    return [list(map(str, graphs.refusals)), not watched.called, float((found - expected).norm() / expected.norm())]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_a_training_step_is_replayed_as_it_runs(device, toys):
    if not (toys / "pendulum").exists():
        write_equation(toys / "pendulum", "pendulum")
    outcomes = outcomes_on(device, __file__, {name: ("replayed", {"toys": toys, "name": name}) for name in CASES})
    assert not {name: found for name, found in outcomes.items() if found[:2] != [[], True] or not found[2] < 1e-3}

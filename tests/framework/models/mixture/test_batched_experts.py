"""Experts that run as one batch, on the paths of a GPU, give what they give in turn by the plain formulas."""

import pytest
import torch

from framework.kernels.calling import cpu_paths_on, without_kernels
from tests.support.models import FUSIONS, randomised, rollout_arguments


@pytest.mark.parametrize(
    ("family", "frozen"), [*((family, ()) for family in FUSIONS), ("box", ("skip",)), ("box", ("experts",))]
)
def test_a_rollout_and_its_gradients(monkeypatch, toys, family, frozen):
    model = randomised(toys, width=4, layers=1)
    for name, weight in model.named_parameters():
        weight.requires_grad_(not any(part in name for part in frozen))
    arguments = rollout_arguments(toys, family, steps=2)

    def run():
        frames = model.rollout(**arguments)
        learning = [weight for weight in model.parameters() if weight.requires_grad]
        return frames, torch.autograd.grad(frames.square().mean(), learning, allow_unused=True)

    with without_kernels():
        expected = run()
    monkeypatch.setattr("framework.models.experts.gains_by_batching", lambda device: True)
    with cpu_paths_on():
        torch.testing.assert_close(run(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["box", "globe"])
def test_the_batch_compiles_to_one_graph(monkeypatch, toys, family):
    model = randomised(toys, width=4, layers=1)
    arguments = rollout_arguments(toys, family, steps=1)
    expected = model.rollout(**arguments)
    monkeypatch.setattr("framework.models.experts.gains_by_batching", lambda device: True)
    model.experts.compile_local(fullgraph=True, dynamic=False, backend="aot_eager")
    with cpu_paths_on():
        torch.testing.assert_close(model.rollout(**arguments), expected, rtol=1e-4, atol=1e-5)

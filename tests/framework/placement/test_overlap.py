"""On a GPU, a rank computes between the start of a collective and its wait. Shown on tensors that have only shapes."""

from types import SimpleNamespace

import pytest
import torch

from framework.bases.selection import basis_for
from framework.models.model import meta_model
from framework.placement.device_mesh import DeviceMesh
from framework.placement.parallelise import parallelise
from framework.placement.process_group import ProcessGroup
from framework.training.counting import CostCounter
from tests.support.backbones import BACKBONES
from tests.support.models import family_specs, model_settings

LAYERS = 2


def collectives(toys, monkeypatch, axis, device, **model):
    """For each collective of one call of the experts, forward and back: the arithmetic between its start and wait."""
    counter = CostCounter()
    hidden_by = []

    def start(*_):
        number, flops = len(hidden_by), counter.flops
        hidden_by.append(None)  # until it is waited for
        return SimpleNamespace(wait=lambda: hidden_by.__setitem__(number, counter.flops - flops))

    monkeypatch.setattr(ProcessGroup, "_start", start)
    ranks = DeviceMesh(**{axis: ProcessGroup(2)}, model=ProcessGroup(2), device=torch.device(device))
    mixture = parallelise(meta_model(model_settings(**model), family_specs(toys, ["torus"])).to("meta"), ranks)
    view = mixture.views[0]
    adapter = mixture.adapter(view)
    fields = [
        torch.empty(*view.domain.shape, 4, len(some), device="meta") for some in (adapter.features, adapter.drivers)
    ]
    constants = torch.empty(4, len(adapter.params), device="meta"), adapter.masks().detach()
    basis = basis_for(view.domain, mixture.settings.modes, fields[0])
    with counter:
        outputs = mixture.experts(view.key, basis, fields, constants)
        forward = len(hidden_by)
        torch.autograd.grad(outputs.sum(), list(mixture.experts.parameters()), allow_unused=True)
    assert None not in hidden_by
    return [[flops > 0 for flops in some] for some in (hidden_by[:forward], hidden_by[forward:])]


def test_one_half_of_the_batch_computes_while_the_coefficients_of_the_other_travel(toys, monkeypatch):
    forward, backward = collectives(toys, monkeypatch, "space", "cuda", experts=1)
    layer = [True, False, False, True]  # the sums of the two halves, and then their gathers
    assert forward == [*layer * LAYERS, False]  # the last gathers the output
    assert backward == layer * LAYERS


def test_an_experts_output_travels_while_the_next_expert_runs(toys, monkeypatch):
    unlike = {"experts": 6, "other_backbones": [BACKBONES["deeponet"]]}
    assert collectives(toys, monkeypatch, "expert", "cuda", **unlike) == [[True, True, False], []]


@pytest.mark.parametrize(("axis", "calls"), [("space", 2 * 3 * LAYERS + 1), ("expert", 1)])
def test_a_cpu_does_not_cut_its_collectives_into_pieces(toys, monkeypatch, axis, calls):
    forward, _ = collectives(toys, monkeypatch, axis, "cpu", experts=3)
    assert len(forward) == calls

"""A converted FNO computes what neuraloperator does."""

import pytest
import torch
from neuralop.models import FNO

import opmix

SHAPES = {(6,): [(16,), (21,), (4,)], (6, 5): [(12, 10), (9, 15), (4, 4)], (4, 3, 6): [(8, 6, 10), (7, 9, 5)]}
OPTIONS = [
    {"use_channel_mlp": False},
    {"positional_embedding": None, "fno_skip": "soft-gating", "channel_mlp_skip": "linear"},
    {"fno_skip": "identity", "non_linearity": torch.tanh, "stabilizer": "tanh"},
    {"norm": "group_norm", "domain_padding": 0.25},
    {"norm": "instance_norm", "channel_mlp_dropout": 0.3},
    {"factorization": "tucker", "rank": 0.5},
    {"norm": "batch_norm"},
    {"separable": True},
    {"max_n_modes": (8, 8)},
]


def trained(modes, **options):
    fno = FNO(n_modes=modes, in_channels=2, out_channels=3, hidden_channels=8, n_layers=3, **options).eval()
    with torch.no_grad():
        for weight in fno.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return fno


@pytest.mark.parametrize(
    ("modes", "options"),
    [*((m, {}) for m in SHAPES), *(((6, 5), o) for o in OPTIONS)],
    ids=lambda value: "-".join(map(str, value)),
)
def test_outputs_and_gradients_agree_at_any_resolution(modes, options):
    fno = trained(modes, **options)
    converted = opmix.from_neuraloperator(fno)
    for shape in SHAPES[modes]:
        fields = torch.randn(2, 2, *shape, requires_grad=True)
        found = converted(fields)
        expected = fno(fields)
        assert (found - expected).norm() < 1e-5 * expected.norm()
        ours, theirs = (torch.autograd.grad(output.square().sum(), fields)[0] for output in (found, expected))
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_what_cannot_be_converted_is_named():
    with pytest.raises(opmix.OpmixError, match="preactivation=True, resolution_scaling_factor="):
        opmix.from_neuraloperator(trained((6,), preactivation=True, resolution_scaling_factor=2))
    hooked = trained((6,))
    hooked.register_forward_hook(lambda module, inputs, output: 2 * output)
    with pytest.raises(opmix.OpmixError, match="differs from the original"):
        opmix.from_neuraloperator(hooked)

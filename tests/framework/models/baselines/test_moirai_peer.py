"""Moirai-MoE gives the outputs of its authors' package, uni2ts, on equal weights."""

import pytest
import torch
from safetensors.torch import save_file

from framework.models.baselines.series.moirai_moe import Transformer
from framework.models.baselines.series.moirai_weights import published_weights

distributions = pytest.importorskip("uni2ts.distribution", reason="uni2ts is not installed")
peer = pytest.importorskip("uni2ts.model.moirai_moe.module", reason="uni2ts is not installed")


@torch.no_grad()
def test_the_mean_of_the_next_patch_agrees(tmp_path):
    parts = ("StudentT", "NormalFixedScale", "NegativeBinomial", "LogNormal")
    output = distributions.MixtureOutput([getattr(distributions, f"{name}Output")() for name in parts])
    theirs = peer.MoiraiMoEModule(output, 128, 16, 2, (8, 16, 32, 64, 128), 512, 0.0, 0.0, scaling=False).eval()
    theirs.encoder.centroid.normal_()
    for weight in theirs.parameters():
        weight += 0.02 * torch.randn_like(weight)
    save_file({name: tensor.clone() for name, tensor in theirs.state_dict().items()}, tmp_path / "model.safetensors")
    ours = Transformer(128, 2, 2, 16, 16, 32)
    ours.load_state_dict(published_weights(str(tmp_path), ours.state_dict(), 16))

    patches = torch.randn(2, 3, 5, 16)
    places = torch.arange(15).expand(2, 15)
    target = torch.nn.functional.pad(patches.flatten(1, 2), (0, 112))
    ones = torch.ones_like(places)
    expected = theirs(target, target != 0, ones, places % 5, places // 5, ones == 0, 16 * ones).mean[:, 4::5, :16]
    assert torch.allclose(ours(0, "", None, patches), expected, atol=1e-4)

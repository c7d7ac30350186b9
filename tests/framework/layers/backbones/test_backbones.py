"""What must hold for every backbone."""

import numpy as np
import pytest
import torch
from torch import nn

import opmix
from data_tools.loading.batches import Batch
from framework import layers
from framework.bases.selection import basis_for, kind_of
from framework.inference.exporting.export import export
from framework.inference.forecaster import as_forecaster
from framework.layers.adopted import Adopted
from framework.layers.backbones.fno_variants import _resampling_convolution
from framework.layers.initialisation import allocate, initialise
from framework.models.mixture.model import Mixture
from framework.models.settings import FamilySpec
from launchers.config.catalogue import choices
from opmix import Axis, Grid, Mesh, OpmixError, Sphere, Trajectory, open_dataset, write_dataset
from tests.support.backbones import BACKBONES, GRIDS_ONLY
from tests.support.models import model_settings, randomised, rollout_arguments, save

LIKE = torch.empty(0)
DOMAINS = {
    "line": Grid([Axis("x", 11)]),
    "plane": Grid([Axis("x", 9), Axis("y", 10, boundary="open")]),
    "cube": Grid([Axis("x", 8), Axis("y", 6), Axis("z", 7)]),
    "sphere": Sphere(8, 16),
    "mesh": Mesh(np.random.default_rng(0).random((30, 2))),
}
each_backbone = pytest.mark.parametrize("name", BACKBONES)


def built(name, *domains, width=6):
    return layers.BACKBONES.build(name, BACKBONES[name], width=width, kinds=[kind_of(d, 4) for d in domains])


def test_all_that_the_recipes_offer_are_here():
    assert set(choices("backbone")) == {*BACKBONES, "spectral", "smooth"}


@each_backbone
@pytest.mark.parametrize("geometry", DOMAINS)
def test_every_weight_acts_points_mix_and_samples_do_not(name, geometry):
    domain = DOMAINS[geometry]
    if name in GRIDS_ONLY and geometry == "mesh":
        with pytest.raises(OpmixError, match="needs a grid"):
            built(name, domain)
        return
    backbone = built(name, domain)
    v = torch.randn(*domain.shape, 2, 6, requires_grad=True)
    out = backbone(v, basis_for(domain, 4, LIKE))
    (reach,) = torch.autograd.grad(out.flatten(0, -3)[3, 0].sum(), v, retain_graph=True)
    assert out.shape == v.shape and not reach[..., 1, :].any()
    points_read = reach[..., 0, :].any(-1).sum()
    assert points_read == 1 if name == "mlp" else points_read > 5
    (out * torch.randn_like(out)).sum().backward()
    assert [key for key, weight in backbone.named_parameters() if weight.grad is None or not weight.grad.any()] == []


@pytest.mark.parametrize("name", ["fno", "ho_fno", "deeponet", "oformer", "vcnef", "geofno"])
def test_an_operator_is_the_same_function_at_two_resolutions(name):
    coarse, fine = (Grid([Axis("x", size), Axis("y", size)]) for size in (48, 96))
    backbone = built(name, coarse)
    amplitudes = torch.randn(4, 6)

    def output(domain):
        basis = basis_for(domain, 4, LIKE)
        return backbone((basis.coordinates @ amplitudes / 2)[..., None, :], basis)

    torch.testing.assert_close(output(fine)[::2, ::2], output(coarse), atol=2e-4, rtol=0)


def test_geo_fno_undeformed_on_a_torus_is_a_truncated_fourier_layer():
    domain = Grid([Axis("x", 9), Axis("y", 8)])
    spec = BACKBONES["geofno"] | {"layers": 1}
    geo = layers.BACKBONES.build("", spec, width=6, kinds=[kind_of(domain, 4)])
    (torus,) = geo.tori.values()
    basis = basis_for(domain, 4, LIKE)
    v = torch.randn(9, 8, 2, 6)
    torus.deformation[-1].weight.data.zero_()
    torus.deformation[-1].bias.data.zero_()
    expected = nn.functional.gelu(geo.skips[0](v) + basis.synthesise(torus.kernels[0](basis.analyse(v), basis)))
    torch.testing.assert_close(geo(v, basis), expected)


def test_a_u_net_wraps_round_a_periodic_axis():
    domain = Grid([Axis("x", 16), Axis("y", 7, boundary="open")])
    unet = built("unet", domain)
    basis = basis_for(domain, 4, LIKE)
    v = torch.randn(16, 7, 1, 6)
    torch.testing.assert_close(unet(v.roll(4, 0), basis), unet(v, basis).roll(4, 0))


def test_uno_keeps_negative_wavenumbers_where_it_halves_the_grid():
    phase = 2 * torch.pi * torch.arange(32) / 32
    convolution = _resampling_convolution()(1, 1, (6, 6), bias=False, resolution_scaling_factor=[0.5, 0.5])
    convolution.weight.tensor.data.fill_(1)
    halved = convolution(torch.cos(phase - 2 * phase[:, None])[None, None])
    assert halved.shape[2:] == (16, 16) and halved.std().item() == pytest.approx(0.5**0.5, rel=0.05)


@pytest.fixture(scope="module")
def waves(tmp_path_factory):
    """Two long waves that drift and fade."""
    domain = Grid([Axis("x", 16)])
    random = np.random.default_rng(0)

    def trajectories(count):
        numbers = np.array([1, 2])
        times = np.arange(6)[:, None, None]
        phases = 2j * np.pi * numbers * (domain.axes[0].points()[:, None] - 0.07 * times) - 0.05 * numbers**2 * times
        for _ in range(count):
            yield Trajectory((np.exp(phases) @ (random.standard_normal((2, 2)) @ [1, 1j])).real[:, None])

    folder = tmp_path_factory.mktemp("waves") / "waves"
    splits = {"train": trajectories(32), "id": trajectories(8)}
    write_dataset(folder, splits, family="waves", domain=domain, fields=["u"], given_frames=2)
    return folder


def frames_of(folder, split):
    dataset = open_dataset(folder, split)
    return torch.from_numpy(Batch.of(list(dataset), dataset.description).fields)


def trained(name, folder, frames, steps):
    """With no derivatives, and one frame where a backbone can mix points: it must find the drift for itself."""
    settings = model_settings(
        backbone=BACKBONES[name], experts=1, width=16, derivatives="none", window=1 + (name == "mlp")
    )
    model = as_forecaster(Mixture(settings, [FamilySpec.of(open_dataset(folder).manifest)]))
    initialise(model, 0)
    optimiser = torch.optim.Adam(model.parameters(), 1e-2, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps, cycle_momentum=False)
    for _ in range(steps):
        optimiser.zero_grad()
        (model.rollout(frames[:, :2], 1) - frames[:, 2:3]).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return model


def share_of_persistences_error(model, frames):
    error = model.rollout(frames[:, :2], frames.shape[1] - 2).detach() - frames[:, 2:]
    return float(error.norm() / (frames[:, 1:2] - frames[:, 2:]).norm())


@each_backbone
@pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")
def test_it_overfits_a_tiny_batch(name, waves):
    frames = frames_of(waves, "train")[:1, :3]
    assert share_of_persistences_error(trained(name, waves, frames, 150), frames) < (0.1 if name == "mlp" else 0.02)


@each_backbone
@pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")
def test_it_beats_persistence_on_trajectories_that_it_has_not_seen(name, waves):
    model = trained(name, waves, frames_of(waves, "train"), 120)
    assert share_of_persistences_error(model, frames_of(waves, "id")) < (0.6 if name == "mlp" else 0.3)


@each_backbone
def test_it_reloads_from_an_export_to_the_same_output_beside_another_kind(name, toys, tmp_path):
    model = randomised(toys, families=["box", "globe"], other_backbones=[BACKBONES[name]])
    save(model, tmp_path / "model")
    export(tmp_path / "model", tmp_path / "export", [], None, None, trust=False)
    loaded = opmix.load(tmp_path / "export")
    assert type(loaded.experts["1"].backbone).__name__.lower() == BACKBONES[name]["_target_"]
    for arguments in (rollout_arguments(toys, "box"), rollout_arguments(toys, "globe")):
        assert torch.equal(loaded.rollout(**arguments), model.rollout(**arguments))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in BACKBONES if "fno" not in name or name == "geofno"])
def test_its_graphs_agree_with_it(name, toys, tmp_path):
    save(randomised(toys, families=["torus"], backbone=BACKBONES[name], experts=1), tmp_path / "model")
    arguments = tmp_path / "model", tmp_path / "out", ["onnx", "torch"], None, None
    if name == "uno":
        with pytest.raises(OpmixError, match="cannot be traced"):
            export(*arguments, trust=False)
        assert [path.name for path in tmp_path.iterdir()] == ["model"]
    else:
        assert sum("within" in line for line in export(*arguments, trust=False)) == 2


class Odd(nn.Module):
    """All that a backbone of opmix's own may not be."""

    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(width, 1, dtype=torch.cfloat))
        self.register_buffer("offset", torch.randn(width, 1))

    def forward(self, x):
        return torch.fft.irfft(torch.fft.rfft(x) * self.gain, x.shape[-1]) + self.offset


def test_an_adopted_module_may_have_complex_weights_and_random_buffers():
    def adopted(seed):
        with torch.device("meta"):
            backbone = Adopted([kind_of(DOMAINS["line"], 4)], lambda dimensions: Odd(6))
        allocate(backbone)
        initialise(backbone, seed)
        return backbone

    first = adopted(0)
    second = adopted(1)
    basis = basis_for(DOMAINS["line"], 4, LIKE)
    v = torch.randn(11, 2, 6)
    assert not any(weight.is_complex() for weight in first.parameters())
    assert not torch.equal(first(v, basis), second(v, basis))
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(v, basis), second(v, basis))


@pytest.mark.parametrize(
    ("build", "message"),
    [(lambda _: nn.BatchNorm1d(6), "running statistics"), (lambda _: nn.Conv1d(6, 6, 3), "must keep the shape")],
)
def test_a_module_that_cannot_be_adopted_is_refused(build, message):
    with pytest.raises(OpmixError, match=message):
        Adopted([kind_of(DOMAINS["line"], 4)], build)(torch.randn(11, 2, 6), basis_for(DOMAINS["line"], 4, LIKE))


def test_bad_settings_are_explained():
    with pytest.raises(OpmixError, match="backbone=mlp"):
        built("oformer", Grid(()))
    with pytest.raises(OpmixError, match="multiple of 2"):
        built("vcnef", DOMAINS["line"], width=5)
    with pytest.raises(OpmixError, match="too few for 2 kinds"):
        model_settings(experts=1, other_backbones=[BACKBONES["mlp"]])

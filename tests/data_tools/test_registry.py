"""Built-in classes have short names, and the paths that format version 1 stored still find them."""

import pytest

from data_tools.solvers import FAMILIES
from framework.bases import BASES
from framework.layers import BACKBONES
from framework.models import FORECASTERS
from launchers.config.composition import compose
from opmix import OpmixError

STORED_BY_VERSION_1 = [
    (BACKBONES, "spectral", "framework.operators.spectral.Spectral"),
    (BACKBONES, "deeponet", "framework.operators.deeponet.DeepONet"),
    (BACKBONES, "geofno", "framework.operators.geofno.GeoFno"),
    (BACKBONES, "mlp", "framework.operators.mlp.Mlp"),
    (BACKBONES, "oformer", "framework.operators.oformer.OFormer"),
    (BACKBONES, "unet", "framework.operators.unet.UNet"),
    (BACKBONES, "uno", "framework.operators.uno.Uno"),
    (BACKBONES, "vcnef", "framework.operators.vcnef.VCNeF"),
    (FAMILIES, "airfoil_plume", "data_tools.solvers.airfoil_plume.AirfoilPlume"),
    (FAMILIES, "burgers", "data_tools.solvers.burgers.Burgers"),
    (FAMILIES, "burgers_1d", "data_tools.solvers.burgers_1d.Burgers1d"),
    (FAMILIES, "compressible", "data_tools.solvers.compressible.Compressible"),
    (FAMILIES, "darcy", "data_tools.solvers.darcy.Darcy"),
    (FAMILIES, "diffusion_reaction", "data_tools.solvers.diffusion_reaction.DiffusionReaction"),
    (FAMILIES, "fixed_viscosity", "data_tools.solvers.fixed_viscosity.FixedViscosity"),
    (FAMILIES, "heat", "data_tools.solvers.heat.Heat"),
    (FAMILIES, "navier_stokes", "data_tools.solvers.navier_stokes.NavierStokes"),
    (FAMILIES, "pendulum", "data_tools.solvers.pendulum.Pendulum"),
    (FAMILIES, "shallow_water", "data_tools.solvers.shallow_water.ShallowWater"),
    (FAMILIES, "spherical_shallow_water", "data_tools.solvers.spherical_shallow_water.SphericalShallowWater"),
    (
        FAMILIES,
        "pdebench_diffusion_reaction",
        "data_tools.solvers.pdebench_diffusion_reaction.PdebenchDiffusionReaction",
    ),
]


@pytest.mark.parametrize(("registry", "short", "stored"), STORED_BY_VERSION_1, ids=[r[1] for r in STORED_BY_VERSION_1])
def test_every_spelling_finds_one_class_and_is_stored_as_one(registry, short, stored):
    target = registry.load("setting", short)
    assert target.__name__ == stored.rpartition(".")[2]
    for spelling in (short, stored, f"{target.__module__}.{target.__name__}"):
        assert registry.load("setting", spelling) is target
        assert registry.short_name(spelling) == short and registry.is_own(spelling)


@pytest.mark.parametrize("registry", [BACKBONES, BASES, FAMILIES, FORECASTERS], ids=lambda registry: registry.base)
def test_each_short_name_has_a_class_of_its_own(registry):
    assert len({registry.load("setting", name) for name in registry.built_in}) == len(registry.built_in)


def test_a_run_keeps_its_folder_whichever_spelling_was_typed():
    spellings = ("mlp", "framework.operators.mlp.Mlp", "framework.layers.backbones.mlp.Mlp")
    common = ["recipe=imooe", "cluster=local", "+model.backbone.hidden=3"]
    assert len({compose([*common, f"model.backbone._target_={name}"]).run_dir for name in spellings}) == 1


def test_a_users_class_is_stored_as_it_was_typed_and_is_not_trusted():
    assert BACKBONES.short_name("mine.Mlp") == "mine.Mlp" and not BACKBONES.is_own("mine.Mlp")
    assert not BACKBONES.is_own("framework.operators_of_mine.Mlp")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"_target_": "spectrl"}, "Did you mean spectral?"),
        ({"_target_": "no_such_module.Network"}, "cannot be imported"),
        ({"_target_": "torch.nn.Linear"}, "is not a subclass of opmix.Backbone"),
        ({"_target_": "mlp", "layer": 2}, "Did you mean layers?"),
        ({"_target_": "mlp", "layers": "two"}, "must be of type int"),
    ],
)
def test_a_bad_class_or_argument_is_named(spec, message):
    with pytest.raises(OpmixError, match=message):
        BACKBONES.build("model.backbone", spec, width=4, kinds=[])

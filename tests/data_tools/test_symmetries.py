"""A declared symmetry takes solutions to solutions, and training draws from all that they make."""

import numpy as np
import pytest
import torch

from data_tools.loading.sampler import Sampler
from data_tools.loading.source import BatchSettings, ShardSource
from data_tools.solvers.burgers import Burgers, Burgers1d
from data_tools.solvers.compressible import Compressible
from data_tools.solvers.conduction import Conduction, Darcy, Heat
from data_tools.solvers.diffusion_reaction import DiffusionReaction, PdebenchDiffusionReaction
from data_tools.solvers.family import Environment
from data_tools.solvers.navier_stokes import FixedViscosity, NavierStokes
from data_tools.solvers.spherical_shallow_water import SphericalShallowWater
from data_tools.symmetries import Symmetry, symmetries_of
from data_tools.trajectory import Description
from launchers.cli import main
from opmix import Axis, Grid, OpmixError, Trajectory, open_dataset, write_dataset

SQUARE = Grid([Axis("x", 4), Axis("y", 4)])


def solved(family, drawn=None):
    random = np.random.default_rng(0)
    params = family.parameters(Environment(1, 2, False), random, random)
    drawn = family.draw(params, random) if drawn is None else np.ascontiguousarray(drawn)
    columns = {name: torch.tensor([value], dtype=torch.float64) for name, value in params.items()}
    solution = family.solve(torch.from_numpy(drawn).double()[None], columns)
    return Trajectory(**{name: part[0].numpy() for name, part in solution._asdict().items() if part is not None})


@pytest.mark.parametrize(
    "family",
    [
        DiffusionReaction(16, frames=11),
        PdebenchDiffusionReaction(16, frames=4),
        NavierStokes(16, frames=11),
        NavierStokes(18, frames=11),
        FixedViscosity(16, frames=4, refinement=1),
        Burgers1d(32, frames=6, refinement=1),
        Compressible(8, frames=11),
        Darcy(12),
    ],
    ids=repr,
)
def test_the_solver_goes_from_a_changed_start_to_the_changed_solution(family):
    original = solved(family)
    symmetries = symmetries_of(family.description())
    assert len(symmetries) > 1
    for symmetry in symmetries:
        changed = symmetry.apply(original, 3)
        again = solved(family, changed.fields[0] if changed.static is None else changed.static)
        assert np.abs(again.fields - changed.fields).max() < 1e-3 * np.abs(changed.fields - original.fields).max()


def test_burgers_does_so_on_the_finer_grid_that_it_is_solved_on():
    family = Burgers(16, refinement=2)
    fine = Burgers(32).description()
    start = Trajectory(family.draw({}, np.random.default_rng(1))[None])
    original = solved(family, start.fields[0])
    for coarse_symmetry, fine_symmetry in zip(symmetries_of(family.description()), symmetries_of(fine), strict=True):
        again = solved(family, fine_symmetry.apply(start, 6).fields[0])
        np.testing.assert_allclose(again.fields, coarse_symmetry.apply(original, 3).fields, atol=1e-4)


def test_heat_answers_a_changed_source_in_a_changed_medium_with_the_changed_field():
    def steady(trajectory):
        medium, source = (torch.tensor(np.array(part)).double() for part in (trajectory.static, trajectory.forcing[1]))
        return Conduction(medium).solve(source)[None].numpy()

    heat = solved(Heat(12))
    original = Trajectory(steady(heat), static=heat.static, forcing=heat.forcing)
    for symmetry in symmetries_of(Heat(12).description()):
        changed = symmetry.apply(original)
        np.testing.assert_allclose(steady(changed), changed.fields, atol=1e-6)


def test_the_sphere_turns_about_its_axis_and_is_mirrored_in_its_equator():
    family = SphericalShallowWater(12)
    drawn = family.draw({}, np.random.default_rng(1))
    original = solved(family, drawn)
    turn, mirror = symmetries_of(family.description())
    degrees, orders = np.indices(drawn.shape[1:3])
    parities = (-1.0) ** (degrees + orders) * np.array([1, 1, -1])[:, None, None]
    for symmetry, factors in ((turn, np.exp(2j * np.pi * orders * 5 / family.sphere.nlon)), (mirror, parities)):
        harmonics = drawn @ [1, 1j] * factors
        again = solved(family, np.stack([harmonics.real, harmonics.imag], axis=-1))
        errors = np.abs(again.fields - symmetry.apply(original, 5).fields).max((0, 2, 3))
        assert (errors < 1e-3 * original.fields.std((0, 2, 3))).all()


def test_a_quarter_turn_is_numpys():
    fields = np.arange(9.0).reshape(1, 1, 3, 3)
    about = Description("a", Grid([Axis(name, 3, boundary="open") for name in "xy"]), ["u"], 1.0, 1)
    turned = Symmetry("x=-y, y=x", about).apply(Trajectory(fields)).fields
    assert np.array_equal(turned, np.rot90(fields, axes=(2, 3)))


def test_training_draws_every_image_whichever_rank_reads_it(tmp_path):
    fields = np.arange(32.0).reshape(2, 1, 4, 4)
    symmetries = ["x=x+s", "x=-x", "u=-u"]
    write_dataset(
        tmp_path / "a", {"train": [Trajectory(fields)]}, family="a", domain=SQUARE, fields=["u"], symmetries=symmetries
    )

    def group(augment):
        source = ShardSource(open_dataset(tmp_path / "a"))
        return Sampler([source], {"a": 1}, BatchSettings(1, 1, 200), 0, augment).groups(0, 1)[0]

    drawn = group(True).read(range(200)).fields
    images = [sign * np.roll(fields[:, :, ::way], n, 2) for sign in (1, -1) for way in (1, -1) for n in range(4)]
    assert {tuple(window.ravel()) for window in drawn} == {tuple(image.ravel()) for image in images}
    assert np.array_equal(group(True).read([7, 3]).fields, drawn[[7, 3]])
    assert (group(False).read(range(200)).fields == fields).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flip", "of the form"),
        ("x=", "of the form"),
        ("uu=-uu", "Did you mean u?"),
        ("x=-w", "one of the axes"),
        ("x=y", "y stands twice"),
        ("x=-x, x=x", "x stands twice"),
        ("u=v", "v stands twice"),
        ("u=a", "one of u, v"),
        ("x=z, z=x", "differ in"),
        ("z=z+s", "not periodic"),
        ("x=x+0.3", "no whole number"),
        ("uneven=-uneven", "uneven"),
    ],
)
def test_a_symmetry_that_the_data_cannot_have_is_refused(text, message):
    domain = Grid([*SQUARE.axes, Axis("z", 4, boundary="open"), Axis("uneven", 3, nodes=(0, 1, 3))])
    with pytest.raises(OpmixError, match=message):
        Symmetry(text, Description("a", domain, ["u", "v"], 1.0, 1, static=["a"]))


def test_import_records_symmetries_and_checks_them_first(tmp_path, capsys):
    np.save(tmp_path / "u.npy", np.random.default_rng(0).random((5, 6, 8)))
    command = ["import", str(tmp_path / "u.npy"), "--axes", "sample,time,x", "--out", str(tmp_path / "a")]
    assert main([*command, "--symmetry", "y=-y"]) == 1 and not (tmp_path / "a").exists()
    assert main([*command, "--symmetry", "x=-x,u=-u"]) == 0 and "symmetry: x=-x,u=-u" in capsys.readouterr().out
    assert open_dataset(tmp_path / "a").description.symmetries == ("x=-x,u=-u",)

"""PDE families: each is a subclass of `family.Family`."""

from data_tools.registry import BuiltIn, Registry

_BUILT_IN = {
    "airfoil_plume": BuiltIn("airfoil_plume.AirfoilPlume", "data_tools.solvers.airfoil_plume.AirfoilPlume"),
    "burgers": BuiltIn("burgers.Burgers", "data_tools.solvers.burgers.Burgers"),
    "burgers_1d": BuiltIn("burgers.Burgers1d", "data_tools.solvers.burgers_1d.Burgers1d"),
    "compressible": BuiltIn("compressible.Compressible", "data_tools.solvers.compressible.Compressible"),
    "darcy": BuiltIn("conduction.Darcy", "data_tools.solvers.darcy.Darcy"),
    "diffusion_reaction": BuiltIn(
        "diffusion_reaction.DiffusionReaction", "data_tools.solvers.diffusion_reaction.DiffusionReaction"
    ),
    "fixed_viscosity": BuiltIn("navier_stokes.FixedViscosity", "data_tools.solvers.fixed_viscosity.FixedViscosity"),
    "heat": BuiltIn("conduction.Heat", "data_tools.solvers.heat.Heat"),
    "lobed_plates": BuiltIn("lobed_plates.LobedPlates"),
    "navier_stokes": BuiltIn("navier_stokes.NavierStokes", "data_tools.solvers.navier_stokes.NavierStokes"),
    "pdebench_diffusion_reaction": BuiltIn(
        "diffusion_reaction.PdebenchDiffusionReaction",
        "data_tools.solvers.pdebench_diffusion_reaction.PdebenchDiffusionReaction",
    ),
    "pendulum": BuiltIn("pendulum.Pendulum", "data_tools.solvers.pendulum.Pendulum"),
    "random_equations": BuiltIn("corpus.random_equations.RandomEquations"),
    "shallow_water": BuiltIn("shallow_water.ShallowWater", "data_tools.solvers.shallow_water.ShallowWater"),
    "spherical_shallow_water": BuiltIn(
        "spherical_shallow_water.SphericalShallowWater",
        "data_tools.solvers.spherical_shallow_water.SphericalShallowWater",
    ),
}
_LEFT_OUT = {
    "allen_cahn": BuiltIn("left_out.AllenCahn"),
    "fisher_kpp": BuiltIn("left_out.FisherKpp"),
    "gray_scott": BuiltIn("left_out.GrayScott"),
    "kolmogorov": BuiltIn("left_out.Kolmogorov"),
    "korteweg_de_vries": BuiltIn("left_out.KortewegDeVries"),
    "kuramoto_sivashinsky": BuiltIn("left_out.KuramotoSivashinsky"),
    "swift_hohenberg": BuiltIn("left_out.SwiftHohenberg"),
    "wave": BuiltIn("left_out.Wave"),
}
FAMILIES = Registry("data_tools.solvers", "data_tools.solvers.family.Family", _BUILT_IN | _LEFT_OUT)

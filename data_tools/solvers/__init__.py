"""PDE families: one file each, with a subclass of `family.Family`."""

from data_tools.registry import BuiltIn, Registry

_BUILT_IN = {
    "airfoil_plume": BuiltIn("diffusion.airfoil_plume.AirfoilPlume", "data_tools.solvers.airfoil_plume.AirfoilPlume"),
    "burgers": BuiltIn("fluids.burgers.Burgers", "data_tools.solvers.burgers.Burgers"),
    "burgers_1d": BuiltIn("fluids.burgers_1d.Burgers1d", "data_tools.solvers.burgers_1d.Burgers1d"),
    "compressible": BuiltIn("fluids.compressible.Compressible", "data_tools.solvers.compressible.Compressible"),
    "darcy": BuiltIn("diffusion.darcy.Darcy", "data_tools.solvers.darcy.Darcy"),
    "diffusion_reaction": BuiltIn(
        "diffusion.diffusion_reaction.DiffusionReaction", "data_tools.solvers.diffusion_reaction.DiffusionReaction"
    ),
    "fixed_viscosity": BuiltIn(
        "fluids.fixed_viscosity.FixedViscosity", "data_tools.solvers.fixed_viscosity.FixedViscosity"
    ),
    "heat": BuiltIn("diffusion.heat.Heat", "data_tools.solvers.heat.Heat"),
    "lobed_plates": BuiltIn("diffusion.lobed_plates.LobedPlates"),
    "navier_stokes": BuiltIn("fluids.navier_stokes.NavierStokes", "data_tools.solvers.navier_stokes.NavierStokes"),
    "pdebench_diffusion_reaction": BuiltIn(
        "diffusion.pdebench_diffusion_reaction.PdebenchDiffusionReaction",
        "data_tools.solvers.pdebench_diffusion_reaction.PdebenchDiffusionReaction",
    ),
    "pendulum": BuiltIn("pendulum.Pendulum", "data_tools.solvers.pendulum.Pendulum"),
    "random_equations": BuiltIn("corpus.random_equations.RandomEquations"),
    "shallow_water": BuiltIn("fluids.shallow_water.ShallowWater", "data_tools.solvers.shallow_water.ShallowWater"),
    "spherical_shallow_water": BuiltIn(
        "fluids.spherical_shallow_water.SphericalShallowWater",
        "data_tools.solvers.spherical_shallow_water.SphericalShallowWater",
    ),
}
_LEFT_OUT = {
    "allen_cahn": BuiltIn("left_out.patterns.AllenCahn"),
    "fisher_kpp": BuiltIn("left_out.patterns.FisherKpp"),
    "gray_scott": BuiltIn("left_out.patterns.GrayScott"),
    "kolmogorov": BuiltIn("left_out.kolmogorov.Kolmogorov"),
    "korteweg_de_vries": BuiltIn("left_out.lines.KortewegDeVries"),
    "kuramoto_sivashinsky": BuiltIn("left_out.lines.KuramotoSivashinsky"),
    "swift_hohenberg": BuiltIn("left_out.patterns.SwiftHohenberg"),
    "wave": BuiltIn("left_out.lines.Wave"),
}
FAMILIES = Registry("data_tools.solvers", "data_tools.solvers.family.Family", _BUILT_IN | _LEFT_OUT)

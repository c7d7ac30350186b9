"""PDE families: each is a subclass of `family.Family`."""

from data_tools.registry import Registry

_BUILT_IN = {
    "airfoil_plume": "airfoil_plume.AirfoilPlume",
    "burgers": "burgers.Burgers",
    "burgers_1d": "burgers.Burgers1d",
    "compressible": "compressible.Compressible",
    "darcy": "conduction.Darcy",
    "diffusion_reaction": "diffusion_reaction.DiffusionReaction",
    "fixed_viscosity": "navier_stokes.FixedViscosity",
    "heat": "conduction.Heat",
    "lobed_plates": "lobed_plates.LobedPlates",
    "navier_stokes": "navier_stokes.NavierStokes",
    "pdebench_diffusion_reaction": "diffusion_reaction.PdebenchDiffusionReaction",
    "pendulum": "pendulum.Pendulum",
    "random_equations": "corpus.random_equations.RandomEquations",
    "random_flows": "corpus.random_flows.RandomFlows",
    "random_shocks": "corpus.random_shocks.RandomShocks",
    "shallow_water": "shallow_water.ShallowWater",
    "spherical_shallow_water": "spherical_shallow_water.SphericalShallowWater",
}
_LEFT_OUT = {
    "allen_cahn": "left_out.AllenCahn",
    "fisher_kpp": "left_out.FisherKpp",
    "gray_scott": "left_out.GrayScott",
    "kolmogorov": "left_out.Kolmogorov",
    "korteweg_de_vries": "left_out.KortewegDeVries",
    "kuramoto_sivashinsky": "left_out.KuramotoSivashinsky",
    "swift_hohenberg": "left_out.SwiftHohenberg",
    "wave": "left_out.Wave",
}
FAMILIES = Registry("data_tools.solvers", "family.Family", "opmix.Family", _BUILT_IN | _LEFT_OUT, "data_tools.solvers")

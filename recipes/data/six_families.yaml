# The iMOOE paper's five planar families, and shallow water on the sphere.
families:
  diffusion_reaction:
    solver:
      _target_: data_tools.solvers.diffusion_reaction.DiffusionReaction
      resolution: ${data.resolution}
  navier_stokes:
    solver:
      _target_: data_tools.solvers.navier_stokes.NavierStokes
      resolution: ${data.resolution}
    fusion: network
  burgers:
    solver:
      _target_: data_tools.solvers.burgers.Burgers
      resolution: ${data.resolution}
      refinement: 3
  shallow_water:
    solver:
      _target_: data_tools.solvers.shallow_water.ShallowWater
      resolution: ${data.resolution}
      refinement: 2
  heat:
    solver:
      _target_: data_tools.solvers.heat.Heat
      resolution: ${data.resolution}
  spherical_shallow_water:
    solver:
      _target_: data_tools.solvers.spherical_shallow_water.SphericalShallowWater
      resolution: ${data.latitudes}

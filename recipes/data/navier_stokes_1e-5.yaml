# Navier-Stokes at ν = 1e-5, as in the FNO paper.
resolution: ${by_size:16,32,64}
generation:
  train:
    trajectories: ${by_size:2,8,64}
families:
  navier_stokes_1e-5:
    solver:
      _target_: data_tools.solvers.fixed_viscosity.FixedViscosity
      resolution: ${data.resolution}
      nu: 1e-5
      frames: ${by_size:6,21}
      refinement: ${by_size:1,1,4}

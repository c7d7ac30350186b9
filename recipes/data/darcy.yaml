# Steady Darcy flow through a medium of two permeabilities.
resolution: ${by_size:16,32,200}
generation:
  train:
    trajectories: ${by_size:2,64}
families:
  darcy:
    solver:
      _target_: data_tools.solvers.darcy.Darcy
      resolution: ${data.resolution}

# Burgers' equation on a line at ν = 0.001, as in PDEBench.
resolution: ${by_size:32,256,1024}
generation:
  train:
    trajectories: ${by_size:2,16,512}
families:
  burgers_1d:
    solver:
      _target_: data_tools.solvers.burgers_1d.Burgers1d
      resolution: ${data.resolution}
      nu: 1e-3
      frames: ${by_size:11,51,201}

# The damped, driven pendulum: an ODE.
generation:
  train:
    environments: ${by_size:4,64,16}
families:
  pendulum:
    solver:
      _target_: data_tools.solvers.pendulum.Pendulum

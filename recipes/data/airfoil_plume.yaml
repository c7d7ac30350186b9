# A tracer in the flow round an airfoil, on a triangle mesh.
resolution: ${by_size:12,24,64}
families:
  airfoil_plume:
    solver:
      _target_: data_tools.solvers.airfoil_plume.AirfoilPlume
      resolution: ${data.resolution}

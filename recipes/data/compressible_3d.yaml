# Compressible Navier-Stokes in a periodic cube, at Mach 1.
resolution: ${by_size:8,16,32}
families:
  compressible_3d:
    solver:
      _target_: data_tools.solvers.compressible.Compressible
      resolution: ${data.resolution}

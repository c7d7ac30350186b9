# Random equations, conservation laws and flows without end, mixed with the six families. The eight left-out equations are only scored.
# Each entry is one shape of problem, and each of its trajectories solves an equation of its own.
# Where solving would cost about as much as training, a trajectory has several `uses`.
defaults:
  - six_families
  - left_out
  - _self_

left_out: [allen_cahn, fisher_kpp, gray_scott, kolmogorov, swift_hohenberg, korteweg_de_vries, kuramoto_sivashinsky, wave]
families:
  heat: {weight: 0.2}  # the regression alone nearly solves it, so it has little to teach
  spherical_shallow_water: {weight: 0.6}  # a step of it costs three of the others
  random_equations:
    weight: 3
    solver:
      _target_: random_equations
      name: random_equations
      resolution: ${data.resolution}
      fields: 1
  random_plane_2:
    weight: 1.2
    solver:
      _target_: random_equations
      name: random_plane_2
      resolution: ${data.resolution}
      fields: 2
  random_plane_3:
    weight: 0.3
    solver:
      _target_: random_equations
      name: random_plane_3
      resolution: ${data.resolution}
      fields: 3
  random_plane_driven:
    weight: 0.3
    solver:
      _target_: random_equations
      name: random_plane_driven
      resolution: ${data.resolution}
      fields: 1
      static: true
      forcing: true
  random_plane_brief:
    weight: 0.4
    solver:
      _target_: random_equations
      name: random_plane_brief
      resolution: ${data.resolution}
      fields: 1
      given_frames: 3
  random_box:
    weight: 1
    solver:
      _target_: random_equations
      name: random_box
      resolution: ${data.resolution}
      fields: 1
      walls: 2
  random_channel_2:
    weight: 0.3
    solver:
      _target_: random_equations
      name: random_channel_2
      resolution: ${data.resolution}
      fields: 2
      walls: 1
      boundary: zero_flux
  random_line:
    weight: 3
    uses: 3
    solver:
      _target_: random_equations
      name: random_line
      resolution: 64
      dimensions: 1
      fields: 1
  random_line_2:
    weight: 2
    uses: 3
    solver:
      _target_: random_equations
      name: random_line_2
      resolution: 64
      dimensions: 1
      fields: 2
  random_line_4:
    weight: 0.5
    uses: 3
    solver:
      _target_: random_equations
      name: random_line_4
      resolution: 64
      dimensions: 1
      fields: 4
  random_line_driven:
    weight: 0.5
    uses: 3
    solver:
      _target_: random_equations
      name: random_line_driven
      resolution: 64
      dimensions: 1
      fields: 2
      static: true
      forcing: true
  random_line_brief:
    weight: 0.5
    uses: 3
    solver:
      _target_: random_equations
      name: random_line_brief
      resolution: 64
      dimensions: 1
      fields: 2
      given_frames: 2
  random_line_single:
    weight: 0.3
    uses: 3
    solver:
      _target_: random_equations
      name: random_line_single
      resolution: 64
      dimensions: 1
      fields: 1
      given_frames: 1
  random_interval:
    weight: 1
    uses: 3
    solver:
      _target_: random_equations
      name: random_interval
      resolution: 64
      dimensions: 1
      fields: 1
      walls: 1
  random_interval_2:
    weight: 1
    uses: 3
    solver:
      _target_: random_equations
      name: random_interval_2
      resolution: 64
      dimensions: 1
      fields: 2
      walls: 1
      boundary: zero_value
  random_line_hidden:
    weight: 1.5
    uses: 3
    solver:
      _target_: random_equations
      name: random_line_hidden
      resolution: 64
      dimensions: 1
      fields: 1
      hidden: 1
  random_line_window:
    weight: 1
    uses: 3
    solver:
      _target_: random_equations
      name: random_line_window
      resolution: 64
      dimensions: 1
      fields: 1
      window: true
  random_line_coarse:
    weight: 1
    uses: 3
    solver:
      _target_: random_equations
      name: random_line_coarse
      resolution: 48
      dimensions: 1
      fields: 1
      refinement: 2
      longest_stride: 3
  random_line_noisy:
    weight: 0.5
    uses: 3
    solver:
      _target_: random_equations
      name: random_line_noisy
      resolution: 64
      dimensions: 1
      fields: 2
      noisy: 1
  random_line_gaps:
    weight: 0.2
    uses: 3
    solver:
      _target_: random_equations
      name: random_line_gaps
      resolution: 64
      dimensions: 1
      fields: 1
      gaps: true
  random_plane_hidden:
    weight: 1
    solver:
      _target_: random_equations
      name: random_plane_hidden
      resolution: 24
      fields: 1
      hidden: 1
  random_plane_window:
    weight: 0.5
    solver:
      _target_: random_equations
      name: random_plane_window
      resolution: 24
      fields: 1
      window: true
      noisy: 0.4
  random_cube:
    weight: 0.2
    solver:
      _target_: random_equations
      name: random_cube
      resolution: 12
      dimensions: 3
      fields: 1
  shocks_line:
    weight: 1
    solver:
      _target_: random_shocks
      name: shocks_line
      resolution: 96
      dimensions: 1
      fields: 1
      refinement: 2
  shocks_line_3:
    weight: 1.5
    solver:
      _target_: random_shocks
      name: shocks_line_3
      resolution: 96
      dimensions: 1
      fields: 3
  shocks_plane:
    weight: 1.5
    solver:
      _target_: random_shocks
      name: shocks_plane
      resolution: 24
      fields: 1
      refinement: 2
  shocks_plane_3:
    weight: 0.3
    solver:
      _target_: random_shocks
      name: shocks_plane_3
      resolution: 24
      fields: 3
  flows_plane:
    weight: 1.5
    uses: 3
    solver:
      _target_: random_flows
      name: flows_plane
      resolution: 24
      fields: 1
      longest_stride: 2
      frames: 30
  flows_window:
    weight: 0.7
    uses: 3
    solver:
      _target_: random_flows
      name: flows_window
      resolution: 24
      fields: 2
      window: true
      noisy: 0.4
      frames: 30
  flows_coarse:
    weight: 0.5
    uses: 3
    solver:
      _target_: random_flows
      name: flows_coarse
      resolution: 16
      fields: 1
      refinement: 2
      frames: 30
  flows_wake:
    weight: 1
    uses: 3
    solver:
      _target_: random_flows
      name: flows_wake
      resolution: 24
      fields: 1
      window: true
      obstacles: true
      frames: 36
  flows_wake_2:
    weight: 0.4
    uses: 3
    solver:
      _target_: random_flows
      name: flows_wake_2
      resolution: 32
      fields: 2
      obstacles: true
      frames: 36
  flows_cube:
    weight: 0.1
    uses: 3
    solver:
      _target_: random_flows
      name: flows_cube
      resolution: 12
      dimensions: 3
      fields: 1

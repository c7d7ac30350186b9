# Diffusion-reaction from white noise, as in PDEBench.
resolution: ${by_size:16,32,128}
generation:
  train:
    trajectories: ${by_size:2,8,50}
families:
  pdebench_diffusion_reaction:
    solver:
      _target_: data_tools.solvers.pdebench_diffusion_reaction.PdebenchDiffusionReaction
      resolution: ${data.resolution}
      frames: ${by_size:11,51,101}

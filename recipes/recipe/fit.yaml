# @package _global_
# Train from scratch on dataset=DIR. The window, the modes and the batch follow from the data.
defaults:
  - /model: imooe
  - /backbone: spectral
  - _self_

recipe: fit
train:
  augment: true
  validation_trajectories: 64
evaluate:
  rollouts_per_trajectory: 16

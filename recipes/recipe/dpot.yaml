# @package _global_
# The rival of recipe=shared: DPOT, pretrained on the same equations and tested on the same eight.
defaults:
  - shared
  - _self_
  - override /model: dpot

recipe: dpot
model:
  width: 512
  forecaster: {channels: 8}
objective:
  over_persistence: true
  power: 0.0
data:
  families:  # it takes no 3D grids
    random_cube: {weight: 0}
    flows_cube: {weight: 0}
train:
  optimiser: adamw
  through_steps: 1.0
  clip_norm: 1.0

sizes:
  smoke:
    model: {width: 8}
  laptop:
    model: {width: 96}
    train: {learning_rate: 2e-3}

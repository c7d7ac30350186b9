# @package _global_
# Baseline: DPOT, a transformer of patches with Fourier attention. It takes any family.
defaults:
  - single
  - _self_

model:
  forecaster: {_target_: dpot, layers: 4, heads: 4, patch: 8, channels: 4}
  window: 10
  width: 512
  modes: 64
train:
  noise: 5e-4

sizes:
  smoke:
    model: {width: 8, forecaster: {layers: 1, patch: 4}}
  laptop:
    model: {width: 96, forecaster: {layers: 3, patch: 4}}

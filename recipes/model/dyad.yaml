# @package _global_
# Baseline: DyAd, a residual network that an encoder of the dynamics steers.
defaults:
  - single
  - _self_

model:
  forecaster: {_target_: dyad, layers: 4}
objective: {diversity: 0.01}

sizes:
  smoke:
    model: {forecaster: {layers: 2}}
  laptop:
    model: {forecaster: {layers: 3}}

# @package _global_
# Baseline: CAPE, an FNO behind channel attention that the parameters guide.
defaults:
  - single
  - _self_

model:
  forecaster: {_target_: cape, layers: 4}
objective: {diversity: 8.3e-5}

sizes:
  smoke:
    model: {forecaster: {layers: 2}}
  laptop:
    model: {forecaster: {layers: 3}}

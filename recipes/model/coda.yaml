# @package _global_
# Baseline: CoDA, an FNO with a context for each environment.
defaults:
  - single
  - _self_

model:
  forecaster: {_target_: coda, layers: 4, context: 2}
objective: {diversity: 1e-5}

sizes:
  smoke:
    model: {forecaster: {layers: 2}}
  laptop:
    model: {forecaster: {layers: 3}}

# @package _global_
# Baseline: GEPS, an FNO with a change of low rank for each environment.
defaults:
  - single
  - _self_

model:
  forecaster: {_target_: geps, layers: 4, context: 16}

sizes:
  smoke:
    model: {forecaster: {layers: 2}}
  laptop:
    model: {forecaster: {layers: 3}}

# @package _global_
# Baseline: Informer, a transformer of time series with sparse attention.
defaults:
  - single
  - _self_

model:
  forecaster: {_target_: informer, horizon: 96, layers: 2, heads: 8}

sizes:
  smoke:
    model: {forecaster: {heads: 2}}
  laptop:
    model: {forecaster: {heads: 4}}

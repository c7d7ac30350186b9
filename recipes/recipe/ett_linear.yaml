# @package _global_
# opmix's most accurate model of the ETT time series: a ridge regression, and a small network. Needs files=.
defaults:
  - ett
  - _self_

recipe: ett_linear
model:
  forecaster: {_target_: linear, horizon: 96, ridge: 0.1}
  width: 64
objective:
  invariance: 0
train:
  steps: 1000
  learning_rate: 3e-4
  rollout_start: 0.0
  noise: 0.0
  validate_every: 50
  patience: 6

sizes:
  smoke:
    train: {steps: 24}
  laptop:
    train: {steps: 1000}

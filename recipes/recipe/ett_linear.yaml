# @package _global_
# opmix's most accurate model of the ETT time series: one ridge regression. Needs files=.
defaults:
  - ett
  - _self_

recipe: ett_linear
model:
  forecaster: {_target_: linear, horizon: 96, ridge: 0.1}
train:
  learning_rate: 0.0

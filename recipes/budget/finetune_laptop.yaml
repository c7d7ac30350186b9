# @package _global_
train:
  steps: 1000
  learning_rate: 8e-3
  validate_every: 250

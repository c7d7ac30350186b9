# @package _global_
train:
  steps: 1000
  validate_every: 250

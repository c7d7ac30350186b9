# @package _global_
train:
  steps: 4000
  rollout: 8
  rollout_start: 0.5
  validate_every: 500

# @package _global_
model:
  basis: boundaries
train:
  steps: 20000
  rollout: 8
  rollout_start: 0.5

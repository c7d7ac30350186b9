# @package _global_
# A mixture of MLPs on the pendulum.
defaults:
  - imooe
  - _self_
  - override /backbone: mlp
  - override /data: pendulum

recipe: pendulum
model:
  width: ${by_size:8,64}
objective:
  frequency: 0
train:
  steps: ${by_size:24,1500,16000}
  batch: {environments: 8, samples: 4}
  rollout: ${by_size:2,8,41}
  recompute: false

# @package _global_
# opmix's most accurate model for the time on a CPU: one small expert, with smooth kernels, trained by Muon.
defaults:
  - imooe
  - _self_
  - override /model: single
  - override /backbone: smooth

recipe: compact
model:
  width: ${by_size:8,24}
  modes: ${by_size:8,16,32}
  window: 2
  basis: boundaries
  conditioning: scale
  derivatives: all
objective:
  frequency: 0.1
train:
  steps: ${by_size:24,4200,12000}
  batch: {groups: 1, environments: 2, samples: 1}
  optimiser: muon
  learning_rate: 4e-3
  beta2: 0.99
  augment: true
  noise: 1e-3
  rollout: ${by_size:2,4}
  rollout_start: 0.85
  recompute: false
  validate_every: 4000

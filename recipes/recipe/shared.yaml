# @package _global_
# Pretrain one model for any equation on random ones, and test it on eight that it has never seen.
defaults:
  - /model: shared
  - /backbone: smooth
  - /data: corpus
  - _self_

recipe: shared
objective:
  invariance: 0.01
  power: 0.3
train:
  augment: true
  rollout: 6
  rollout_start: 0.0
  optimiser: muon
  through_steps: 0.5
  clip_norm: 0.25  # near the usual norm, so that no one sample rules
  validation_trajectories: 4
  gate_draws: 300
evaluate:
  effort: 0  # the network alone on all the families; the whole mixture forecasts only these few:
zero_shot:
  trajectories: 3

sizes:
  smoke:
    zero_shot: {trajectories: 0}
    model: {backbone: {layers: 1}}
    train: {rollout: 2, gate_draws: 1}
  laptop:
    model: {width: 16, backbone: {layers: 2}}
    train:
      steps: 800
      learning_rate: 4e-3
      batch: {environments: 12, samples: 1, points: 1200}
      checkpoint_every: 50
  paper:
    model: {width: 64, backbone: {layers: 4}}
    train: {steps: 100000, rollout: 11, gate_draws: 8000, batch: {groups: 4, environments: 4, samples: 2}}
  large:
    model: {backbone: {layers: 6}}
    train: {rollout: 11, gate_draws: 8000}

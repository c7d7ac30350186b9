# @package _global_
# Every stage, in under a minute. It learns next to nothing.
size: smoke
data:
  resolution: 16
  latitudes: 8
  generation:
    train: {environments: 4, trajectories: 2}
    val: {environments: 2, trajectories: 1}
    id: {environments: 2, trajectories: 2}
    ood: {environments: 2, trajectories: 2}
model:
  width: 8
  modes: 8
  fusion_width: 4
train:
  steps: 24
  learning_rate: 4e-3
  batch: {groups: 1, environments: 2, samples: 2}
  rollout: 2

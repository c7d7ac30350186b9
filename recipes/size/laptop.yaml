# @package _global_
# Under 15 minutes on two CPU cores, generation included.
size: laptop
data:
  resolution: 32
  latitudes: 24
  generation:
    train: {environments: 16, trajectories: 8}
    val: {environments: 8, trajectories: 2}
    id: {environments: 8, trajectories: 4}
    ood: {environments: 8, trajectories: 4}
model:
  width: 24
  modes: 16
train:
  steps: 4200
  learning_rate: 4e-3
  batch: {groups: 1, environments: 2, samples: 2}
  checkpoint_every: 500
  validate_every: 1000

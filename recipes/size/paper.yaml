# @package _global_
# The iMOOE paper's data, experts and training, with the HO-FNO paper's layer. For one GPU.
# backbone=fno gives iMOOE's own FNO experts.
size: paper
rules:
  needs_gpus: true
data:
  resolution: 64
  latitudes: 64
  generation:
    train: {environments: 16, trajectories: 64}
    val: {environments: 16, trajectories: 8}
    id: {environments: 16, trajectories: 8}
    ood: {environments: 16, trajectories: 8}
model:
  width: 64
  modes: 48
  basis: fourier
train:
  steps: 96000  # 500 epochs × 1,024 trajectories × 6 families, in batches of 32
  batch: {groups: 1, environments: 8, samples: 4}
  learning_rate: 1e-3
  beta2: 0.999
  noise: 0.0
  rollout: 21
  rollout_start: 0.0
  precision: tf32
  recompute: null
  checkpoint_every: 500
  validate_every: 2000

# @package _global_
# A model for several nodes: 32 GPUs, each with one expert and an eighth of the batch.
size: large
rules:
  needs_gpus: true
data:
  resolution: 128
  latitudes: 128
  generation:
    train: {environments: 64, trajectories: 64}
    val: {environments: 16, trajectories: 8}
    id: {environments: 16, trajectories: 8}
    ood: {environments: 16, trajectories: 8}
model:
  width: 128
  modes: 64
  fusion_width: 32
placement: {data: 8, expert: 4, space: 1}
zero: 1
train:
  steps: 200000
  batch: {groups: 2, environments: 8, samples: 4}
  learning_rate: 1e-3
  rollout: 8
  precision: bf16
  recompute: null
  checkpoint_every: 1000
  validate_every: 5000
evaluate:
  checkpoints: [last, best]

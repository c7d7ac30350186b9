# @package _global_
# Train from scratch on dataset=DIR. The window, the modes and the batch follow from the data.
defaults:
  - /model: imooe
  - /backbone: spectral
  - _self_

recipe: fit
rules:
  needs: [dataset]
  from_scratch: true
  autoconfigure: true
  # A record of the weather is short for the weights of a model, which would soon learn it by heart.
  seasonal:
    model: {anomalies: true}
    train: {patience: 6, validate_every: 25}
  short_record:
    train: {learning_rate: 1e-3}
  # Such data never show a flow returning to its cycle, so a model would keep every error, and long runs would drift.
  recurring:
    train: {smooth_noise: 0.06}
  any_family:
    objective: {over_persistence: true}
    train: {noise: 0.0, rollout_start: 0.0}
train:
  augment: true
  validation_trajectories: 64
evaluate:
  rollouts_per_trajectory: 16

sizes:
  smoke:
    rules: {points_per_batch: 1024, raise_modes: false}
  laptop:
    # With one family to learn, one deeper expert is as accurate as two, and quicker.
    model: {experts: 1, width: 32}
    train: {steps: 2000, learning_rate: 8e-3, validate_every: 500}
    rules:
      spectral_layers: 5
      points_per_batch: 4096
      most_dense_weights: 4e6  # beyond it, a CPU spends its time in the optimiser
      # On such a grid a step costs what its calls cost, and the error falls with the steps, to below the noise.
      tiny_grid:
        model.backbone: {layers: 2, norm: false}
        train: {steps: 3000, rollout_start: 0.95, noise: 0.0}
        objective: {frequency: 0.5}
      any_family:
        train: {steps: 300, rollout: 6, learning_rate: 4e-3, validate_every: 100}
        rules: {points_per_batch: 1024}
  paper:
    model: {basis: boundaries}
    train: {steps: 20000, rollout: 8, rollout_start: 0.5}

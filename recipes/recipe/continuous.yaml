# @package _global_
# Like fit, in continuous time: find an equation for dataset=DIR, and train neural experts on what it misses.
defaults:
  - fit
  - _self_
  - override /model: continuous

recipe: continuous
train:
  optimiser: muon
objective:
  frequency: 0

sizes:
  laptop:
    train: {learning_rate: 5e-3}

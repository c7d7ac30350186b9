# @package _global_
# The mixture in continuous time: an equation that is found in the data, and experts for what it misses.
model:
  forecaster: {_target_: continuous, order: 3, tolerance: 1e-4, effort: 1.0, enough: 0.01}
  experts: 2
  window: 3
  conditioning: scale
data:
  fusion: sum
train:
  noise: 0.0

sizes:
  smoke:
    model: {forecaster: {effort: 0.02}}

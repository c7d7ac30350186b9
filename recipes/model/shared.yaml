# @package _global_
# The shared mixture: no weight belongs to a family, and each sample's equation is read from its history.
model:
  forecaster: {_target_: zero_shot, passes: 3, terms: 4, points: 8192, partners: 5, refiner: 32, reweights: true}
  experts: 2
  window: 32
  modes: 256
  basis: boundaries
objective:
  over_persistence: true
train:
  noise: 0.0

sizes:
  smoke:
    model: {forecaster: {passes: 2, terms: 2, refiner: 8}}
  large:
    model: {experts: 4, forecaster: {passes: 4}}

# @package _global_
# Baseline: neuraloperator's UNO on the five planar families.
defaults:
  - imooe
  - _self_
  - override /model: single
  - override /backbone: uno

recipe: uno
data:
  only: [diffusion_reaction, navier_stokes, burgers, shallow_water, heat]

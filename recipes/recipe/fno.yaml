# @package _global_
# Baseline: an FNO on the five planar families.
defaults:
  - imooe
  - _self_
  - override /model: single
  - override /backbone: fno

recipe: fno
data:
  only: [diffusion_reaction, navier_stokes, burgers, shallow_water, heat]

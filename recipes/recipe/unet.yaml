# @package _global_
# Baseline: a U-Net on the five planar families.
defaults:
  - imooe
  - _self_
  - override /model: single
  - override /backbone: unet

recipe: unet
data:
  only: [diffusion_reaction, navier_stokes, burgers, shallow_water, heat]

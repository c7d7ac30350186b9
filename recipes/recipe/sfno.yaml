# @package _global_
# Baseline: an SFNO on shallow water on the sphere. Add backbone=ho_fno for HO-SFNO.
defaults:
  - imooe
  - _self_
  - override /model: single
  - override /backbone: fno

recipe: sfno
data:
  only: [spherical_shallow_water]
train:
  steps: ${by_size:24,1500,16000}

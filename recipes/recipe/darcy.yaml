# @package _global_
# HO-FNO on steady Darcy flow.
defaults:
  - burgers_1d
  - _self_
  - override /data: darcy

recipe: darcy
model:
  basis: boundaries
train:
  steps: ${by_size:24,1500,16000}

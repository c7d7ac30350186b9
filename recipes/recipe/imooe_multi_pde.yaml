# @package _global_
# Pretrain one operator mixture on six PDE families, then test it in and out of distribution.
defaults:
  - /model: imooe
  - /data: six_families
  - _self_

recipe: imooe_multi_pde
objective:
  invariance: 0.3
train:
  learning_rate: 4e-3

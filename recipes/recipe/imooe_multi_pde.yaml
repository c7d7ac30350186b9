# @package _global_
# Pretrain one operator mixture on six PDE families, then test it in and out of distribution.
defaults:
  - _self_
  - /model: imooe
  - /backbone: spectral
  - /data: six_families

recipe: imooe_multi_pde
objective:
  invariance: ${by_size:0.3,0.3,1e-3,0.3}

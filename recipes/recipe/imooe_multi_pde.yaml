# @package _global_
# Pretrain one operator mixture on six PDE families, then test it in and out of distribution.
# These settings were chosen at size=laptop. The larger sizes keep the paper's training.
defaults:
  - imooe
  - _self_

recipe: imooe_multi_pde
model:
  potentials: ${by_size:true,true,false}
train:
  optimiser: ${by_size:muon,muon,adamw}
  augment: ${by_size:true,true,false}
  learning_rate: ${by_size:6e-3,6e-3,1e-3}
  noise: ${by_size:3e-3,3e-3,0.0,1e-3}

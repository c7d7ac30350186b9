# @package _global_
# Pretrain one operator mixture on six PDE families, then test it in and out of distribution.
# size=paper keeps the paper's model and training.
defaults:
  - imooe
  - _self_

recipe: imooe_multi_pde
model:
  potentials: ${by_size:true,true,false,true}
train:
  optimiser: ${by_size:muon,muon,adamw,muon}
  augment: ${by_size:true,true,false,true}
  learning_rate: ${by_size:6e-3,6e-3,1e-3}
  noise: ${by_size:3e-3,3e-3,0.0,1e-3}

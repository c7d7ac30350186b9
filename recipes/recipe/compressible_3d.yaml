# @package _global_
# The mixture on compressible Navier-Stokes in 3D.
defaults:
  - imooe
  - _self_
  - override /data: compressible_3d

recipe: compressible_3d
model:
  modes: ${by_size:4,8,12}
train:
  steps: ${by_size:24,1500,16000}

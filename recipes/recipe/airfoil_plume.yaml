# @package _global_
# The mixture on a mesh, in the mesh's own eigenbasis.
defaults:
  - imooe
  - _self_
  - override /data: airfoil_plume

recipe: airfoil_plume
model:
  modes: ${by_size:8,32,64}
train:
  steps: ${by_size:24,1500,16000}

# @package _global_
# A mixture on many shapes, with kernels that depend on the eigenvalue alone. Its ood split has new shapes.
defaults:
  - airfoil_plume
  - _self_
  - override /backbone: smooth
  - override /data: lobed_plates

recipe: lobed_plates
objective:
  invariance: 0
train:
  optimiser: muon

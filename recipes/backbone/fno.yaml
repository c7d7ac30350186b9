# @package model.backbone
# FNO layers; SFNO on the sphere.
_target_: framework.operators.spectral.Spectral
layers: ${by_size:2,4}
order: 1
norm: false
kernel: dense
residual: false

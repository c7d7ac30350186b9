# @package model.backbone
# HO-FNO layers of order 2 with the RMS norm; HO-SFNO on the sphere.
_target_: framework.operators.spectral.Spectral
layers: ${by_size:2,4}
order: 2
norm: true
kernel: dense
residual: false

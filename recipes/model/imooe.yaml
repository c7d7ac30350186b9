experts: 2
width: 24
modes: 16
window: 3
conditioning: scale
backbone:
  _target_: framework.operators.spectral.Spectral
  layers: 3
  order: 2
  norm: true
  kernel: both
  residual: true

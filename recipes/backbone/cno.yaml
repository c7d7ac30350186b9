# @package model.backbone
# CNO: a U-Net whose activations and resampling do not alias, on grids.
_target_: cno
levels: 3
layers: 4

sizes:
  smoke: {levels: 1, layers: 1}
  laptop: {levels: 2, layers: 2}

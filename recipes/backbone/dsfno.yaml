# @package model.backbone
# DSFNO: an FNO whose kernels a hypernetwork adapts to each input.
_target_: dsfno
layers: 4

sizes:
  smoke: {layers: 2}
  laptop: {layers: 3}

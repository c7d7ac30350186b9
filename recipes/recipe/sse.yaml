# @package _global_
# The mixture on sea-surface elevation, from 4 frames to 6. Needs files=.
defaults:
  - imooe
  - _self_
  - override /data: none

recipe: sse
data:
  download:
    family: sse
    origin: >-
      It is the La Jument record of Guimarães et al., "A data set of sea surface stereo images to resolve space-time
      wave fields" (Scientific Data, 2020), which Ifremer hosts: a NetCDF file with the elevation Z.
    options:
      fields: Z
      axes: time,x,y
      dt: 0.1
      allow_missing: true
      split: train=0.84,val=0.05,id=0.11
      given_frames: 4
model:
  window: 4
  basis: boundaries
  modes: ${by_size:8,16,32}
train:
  steps: ${by_size:24,1500,16000}
  rollout: ${by_size:2,4,6}
evaluate:
  splits: [id]
  max_steps: 6
  every: 10

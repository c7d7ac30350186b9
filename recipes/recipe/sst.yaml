# @package _global_
# The mixture on sea-surface temperature, from 4 days to 6. Needs files=.
defaults:
  - imooe
  - _self_
  - override /data: none

recipe: sst
data:
  download:
    family: sst
    origin: >-
      It is NOAA's daily OISST v2.1: the files sst.day.mean.YEAR.nc of 1982 to 2021, from
      https://psl.noaa.gov/data/gridded/data.noaa.oisst.v2.highres.html.
    options:
      fields: sst
      region: lat=20:35,lon=180:195  # 60×60 points of the open Pacific
      split: train=0.9,val=0.05,id=0.05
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

# @package _global_
# HO-SFNO on The Well's shallow water on the sphere. Needs files=.
defaults:
  - burgers_1d
  - _self_
  - override /data: none

recipe: planetswe
assume: {shape: [256, 512], geometry: sphere, fields: 3, frames: 100, given_frames: 1, trajectories: 32}
data:
  download:
    family: planetswe
    origin: >-
      It is The Well's planetswe: see https://polymathic-ai.org/the_well/datasets/planetswe/. Give the folder that
      holds train, valid and test.
    options:
      frames: ":100"
      given_frames: 1
model:
  width: 64
objective:
  relative: true

sizes:
  smoke:
    model: {width: 8}
  laptop:
    model: {width: 16}

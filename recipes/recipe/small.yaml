# @package _global_
# With size=paper, this makes opmix-small, the model that comes with opmix.
defaults:
  - compact
  - _self_

recipe: small
data:
  latitudes: ${by_size:8,24,32}
  fusion: null
  families:
    diffusion_reaction: {weight: 3}
    shallow_water: {weight: 0.5}
model:
  width: ${by_size:8,32}
  window: 3
  potentials: true
  backbone: {layers: 4, norm: true}
train:
  steps: ${by_size:24,4200,24000}
  learning_rate: 5e-3
  noise: 2e-3
  scored_only: true

# @package _global_
# The main job with a spectral expert and an OFormer in one mixture.
defaults:
  - imooe
  - _self_

recipe: mixed_experts
model:
  other_backbones:
    - _target_: framework.operators.oformer.OFormer
      layers: ${by_size:1,2,4}
      heads: 1

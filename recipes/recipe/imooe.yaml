# @package _global_
# The main job with plain training: AdamW, and no symmetries. The baselines and the papers' studies start from it.
defaults:
  - _self_
  - /model: imooe
  - /backbone: spectral
  - /data: six_families

recipe: imooe
objective:
  invariance: ${by_size:0.3,0.3,1e-3,0.3}

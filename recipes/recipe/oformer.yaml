# @package _global_
# The main job with OFormer experts. Add model=single for one alone.
defaults:
  - imooe
  - _self_
  - override /backbone: oformer

recipe: oformer

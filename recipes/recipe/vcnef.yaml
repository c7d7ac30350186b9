# @package _global_
# The main job with VCNeF experts. Add model=single for one alone.
defaults:
  - imooe
  - _self_
  - override /backbone: vcnef

recipe: vcnef

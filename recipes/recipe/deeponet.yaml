# @package _global_
# The main job with DeepONet experts. Add model=single for one alone.
defaults:
  - imooe
  - _self_
  - override /backbone: deeponet

recipe: deeponet

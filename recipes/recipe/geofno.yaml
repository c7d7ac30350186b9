# @package _global_
# The main job with Geo-FNO experts. Add model=single for one alone.
defaults:
  - imooe_multi_pde
  - _self_
  - override /backbone: geofno

recipe: geofno

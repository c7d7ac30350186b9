# @package _global_
# The main job with Geo-FNO experts. Add model=single for one alone.
defaults:
  - imooe
  - _self_
  - override /backbone: geofno

recipe: geofno

# @package _global_
# The mixture of model=imooe, without the frequency and invariance losses.
defaults:
  - imooe
  - _self_

objective: {frequency: 0, invariance: 0}

# @package _global_
# That mixture, with neither loss.
defaults:
  - imooe
  - _self_

objective: {frequency: 0, invariance: 0}

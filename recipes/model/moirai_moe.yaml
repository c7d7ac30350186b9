# @package _global_
# Moirai-MoE, a transformer of time series, as each expert of a mixture. With model.experts=1 it is alone.
defaults:
  - imooe
  - _self_

model:
  forecaster: {_target_: moirai_moe, layers: 6, heads: 6, patch: 16, hidden: 512, routes: 32, weights: ""}

sizes:
  smoke:
    model: {forecaster: {layers: 1, heads: 2, hidden: 8, routes: 3}}
  laptop:
    model: {forecaster: {layers: 2, heads: 2, hidden: 32, routes: 4}}

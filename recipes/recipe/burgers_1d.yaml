# @package _global_
# HO-FNO on 1D Burgers, set up as in its paper: one frame in, one out.
defaults:
  - imooe
  - _self_
  - override /model: single
  - override /backbone: ho_fno
  - override /data: burgers_1d

recipe: burgers_1d
model:
  width: ${by_size:8,32}
  modes: ${by_size:8,16}
  window: 1
objective:
  relative: ${by_size:true,true,false}
train:
  steps: ${by_size:24,1500,100000}
  rollout: ${by_size:2,4,1}
  recompute: false
evaluate:
  splits: [id]

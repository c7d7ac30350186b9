# @package _global_
# HO-FNO on diffusion-reaction as PDEBench poses it, generated here.
defaults:
  - burgers_1d
  - _self_
  - override /data: pdebench_diffusion_reaction

recipe: pdebench_diffusion_reaction

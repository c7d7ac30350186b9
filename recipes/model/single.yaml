# @package _global_
# One backbone alone, with no derivatives and the prediction loss only: a baseline.
defaults:
  - mooe
  - _self_

model: {experts: 1, derivatives: none}
objective: {diversity: 0}
data: {fusion: sum}

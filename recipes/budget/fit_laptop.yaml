# @package _global_
train:
  steps: 3000

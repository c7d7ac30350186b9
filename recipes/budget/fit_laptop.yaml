# @package _global_
# With one family to learn, one deeper expert is as accurate as two, and quicker.
model:
  experts: 1
  width: 32
  backbone: {layers: 5}
train:
  steps: 2000
  learning_rate: 8e-3
  validate_every: 500

# @package _global_
# With one family to learn, one deeper expert is as accurate as two, and quicker. Its depth follows the data.
model:
  experts: 1
  width: 32
train:
  steps: 2000
  learning_rate: 8e-3
  validate_every: 500

# @package _global_
# The one recipe for dataset=DIR: try every kind of model within train.minutes, and keep the best on val.
defaults:
  - fit
  - _self_

recipe: auto
rules:
  from_scratch: false
  autoconfigure: false
  # In the order in which they are tried. checkpoint= replaces the pretrained model.
  candidates:
    fit: [recipe=fit]
    continuous: [recipe=continuous]
    zero-shot: [recipe=evaluate, checkpoint=opmix-base]
    finetune: [recipe=finetune, checkpoint=opmix-base]

sizes:
  smoke:
    train: {minutes: 0.2}
  laptop:
    train: {minutes: 10}
  paper:
    train: {minutes: 120}
  large:
    train: {minutes: 120}

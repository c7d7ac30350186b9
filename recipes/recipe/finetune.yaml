# @package _global_
# Train on dataset=DIR, from the weights and with the architecture of checkpoint=RUN.
defaults:
  - fit
  - _self_

recipe: finetune

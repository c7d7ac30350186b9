# @package _global_
# A mixture of experts with learned masks, trained with the frequency and invariance losses.
model:
  experts: ${by_size:2,2,2,4}
  window: ${by_size:3,3,10,4}
  conditioning: ${by_size:scale,scale,concatenate,scale}

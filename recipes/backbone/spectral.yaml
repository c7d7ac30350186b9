# @package model.backbone
# opmix's own: order 2, residual, with a dense and a smooth kernel. At size=paper, HO-FNO's layers.
_target_: framework.operators.spectral.Spectral
layers: ${by_size:2,3,4,8}
order: 2
norm: true
kernel: ${by_size:both,both,dense,both}
residual: ${by_size:true,true,false,true}
